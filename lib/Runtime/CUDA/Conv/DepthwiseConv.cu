//===- DepthwiseConv.cu - Direct depthwise convolution --------------------===//
//
// A thread owns each output, or each input. For the weight's gradient, a warp
// sums one tap over a chunk of positions, and a second pass adds the chunks.
//
//===----------------------------------------------------------------------===//

#include "ConvGeometry.cuh"

namespace sgrad::runtime::cuda {
namespace {

constexpr int64_t kChunkPositions = 4096;

template <typename T>
void gatherInputs(Stream &stream, ConvGeometry geometry, const T *x,
                  const T *weight, T *y) {
  int64_t multiplier = geometry.outputChannels / geometry.inputChannels;
  int64_t planes = geometry.samples * geometry.outputChannels;
  forEach(stream, planes * geometry.outputs, [=] __device__(int64_t i) {
    int64_t plane = i / geometry.outputs;
    const T *from = x + plane / multiplier * geometry.inputs;
    const T *taps = weight + plane % geometry.outputChannels * geometry.taps;
    Accumulator<T> sum = 0;
    geometry.forEachInput(i % geometry.outputs, [&](int64_t tap, int64_t in) {
      if (in >= 0)
        sum += Accumulator<T>(taps[tap]) * from[in];
    });
    y[i] = T(sum);
  });
}

template <typename T>
void gatherOutputs(Stream &stream, ConvGeometry geometry, const T *cotangent,
                   const T *weight, T *gradient) {
  int64_t multiplier = geometry.outputChannels / geometry.inputChannels;
  int64_t planes = geometry.samples * geometry.inputChannels;
  forEach(stream, planes * geometry.inputs, [=] __device__(int64_t i) {
    int64_t plane = i / geometry.inputs * multiplier;
    const T *from = cotangent + plane * geometry.outputs;
    const T *taps = weight + plane % geometry.outputChannels * geometry.taps;
    Accumulator<T> sum = 0;
    geometry.forEachOutput(i % geometry.inputs, [&](int64_t tap, int64_t out) {
#pragma unroll 1
      for (int64_t m = 0; m < multiplier; ++m)
        sum += Accumulator<T>(taps[m * geometry.taps + tap]) *
               from[m * geometry.outputs + out];
    });
    gradient[i] = T(sum);
  });
}

/// `partials` is [chunks, O, taps], so the taps of a chunk share the cache.
template <typename T>
__global__ void __launch_bounds__(kBlockSize, 2)
    weightGradKernel(ConvGeometry geometry, const T *x, const T *cotangent,
                     Accumulator<T> *partials, int64_t numPartials) {
  int64_t warp = getThreadId() / kWarpSize;
  if (warp >= numPartials)
    return;
  int64_t lane = threadIdx.x % kWarpSize, line = warp / geometry.w.taps;
  Point tap{line / geometry.h.taps % geometry.d.taps, line % geometry.h.taps,
            warp % geometry.w.taps};
  int64_t channel = warp / geometry.taps % geometry.outputChannels;
  int64_t chunk = warp / geometry.taps / geometry.outputChannels;
  int64_t source = channel / (geometry.outputChannels / geometry.inputChannels);
  int64_t end =
      least((chunk + 1) * kChunkPositions, geometry.samples * geometry.outputs);
  Accumulator<T> sum = 0;
  for (int64_t i = chunk * kChunkPositions + lane; i < end; i += kWarpSize) {
    int64_t sample = i / geometry.outputs, out = i % geometry.outputs;
    int64_t in = geometry.getInput(geometry.getOutputPoint(out), tap);
    if (in >= 0)
      sum +=
          Accumulator<T>(
              x[(sample * geometry.inputChannels + source) * geometry.inputs +
                in]) *
          cotangent[(sample * geometry.outputChannels + channel) *
                        geometry.outputs +
                    out];
  }
  for (int distance = 1; distance < kWarpSize; distance *= 2)
    sum += __shfl_xor_sync(kWholeWarp, sum, distance);
  if (lane == 0)
    partials[warp] = sum;
}

template <typename T>
void sumOverPositions(Stream &stream, const ConvGeometry &geometry, const T *x,
                      const T *cotangent, T *gradient) {
  int64_t size = geometry.outputChannels * geometry.taps;
  int64_t chunks =
      divideUp(geometry.samples * geometry.outputs, kChunkPositions);
  auto partials = stream.allocate<Accumulator<T>>({chunks, size});
  Accumulator<T> *partial = partials.get();
  launch(stream, divideUp(chunks * size, kBlockSize / kWarpSize),
         weightGradKernel<T>, geometry, x, cotangent, partial, chunks * size);
  forEach(stream, size, [=] __device__(int64_t i) {
    double sum = 0;
    for (int64_t chunk = 0; chunk < chunks; ++chunk)
      sum += partial[chunk * size + i];
    gradient[i] = T(sum);
  });
}

} // namespace

void convolveDepthwise(Stream &stream, const ConvGeometry &geometry,
                       const Buffer &x, const Buffer &weight, const Buffer &y) {
  dispatchFloat(x.getElement(), [&](auto zero) {
    using T = decltype(zero);
    gatherInputs(stream, geometry, x.getData<T>(), weight.getData<T>(),
                 y.getData<T>());
  });
}

void computeDepthwiseInputGrad(Stream &stream, const ConvGeometry &geometry,
                               const Buffer &cotangent, const Buffer &weight,
                               const Buffer &gradient) {
  dispatchFloat(weight.getElement(), [&](auto zero) {
    using T = decltype(zero);
    gatherOutputs(stream, geometry, cotangent.getData<T>(), weight.getData<T>(),
                  gradient.getData<T>());
  });
}

void computeDepthwiseWeightGrad(Stream &stream, const ConvGeometry &geometry,
                                const Buffer &x, const Buffer &cotangent,
                                const Buffer &gradient) {
  dispatchFloat(x.getElement(), [&](auto zero) {
    using T = decltype(zero);
    sumOverPositions(stream, geometry, x.getData<T>(), cotangent.getData<T>(),
                     gradient.getData<T>());
  });
}

} // namespace sgrad::runtime::cuda
