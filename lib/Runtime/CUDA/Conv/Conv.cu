//===- Conv.cu - Dense convolution as unfold and GEMM ---------------------===//
//
// The output positions of all samples form one range, which is cut into tiles
// that fit the scratch memory. A tile's windows are a [C * taps, positions]
// matrix, and its outputs an [O, positions] one. Folding is a gather.
//
// The unfolded padding is zeros, and zero times infinity is NaN. So where a
// window reaches the padding, each NaN of the result is computed again from the
// taps that fall inside x.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Dense/Gemm.h"
#include "CUDA/Device/CudaDevice.h"
#include "ConvGeometry.cuh"
#include "SparseGrad/Runtime/Kernels/DenseConv.h"

namespace sgrad::runtime::cuda {
namespace {

struct Tile {
  int64_t first, positions;
  Buffer windows, outputs;
};

template <typename Body>
void forEachTile(Stream &stream, const ConvGeometry &geometry,
                 SgradElement element, Body body) {
  int64_t rows = geometry.inputChannels * geometry.taps;
  int64_t total = geometry.samples * geometry.outputs;
  int64_t fitting = stream.getScratchBytes() / getElementBytes(element) /
                    (rows + geometry.outputChannels);
  // A multiple of the warp size keeps each row aligned.
  int64_t size = least(total, greatest<int64_t>(fitting & -kWarpSize, 1));
  Tile tile{0, size, stream.allocate(element, {rows, size}),
            stream.allocate(element, {geometry.outputChannels, size})};
  for (; tile.first < total; tile.first += size) {
    tile.positions = least(size, total - tile.first);
    body(tile);
  }
}

template <typename T>
void unfold(Stream &stream, ConvGeometry geometry, const Buffer &x,
            const Tile &tile) {
  const T *in = x.getData<T>();
  T *windows = tile.windows.getData<T>();
  int64_t first = tile.first, positions = tile.positions;
  forEach(stream, geometry.inputChannels * positions,
          [=] __device__(int64_t i) {
            int64_t channel = i / positions, column = i % positions;
            int64_t sample = (first + column) / geometry.outputs;
            const T *from = in + (sample * geometry.inputChannels + channel) *
                                     geometry.inputs;
            T *to = windows + channel * geometry.taps * positions + column;
            geometry.forEachInput((first + column) % geometry.outputs,
                                  [&](int64_t tap, int64_t input) {
                                    to[tap * positions] =
                                        input < 0 ? 0 : from[input];
                                  });
          });
}

/// Adds the tile's windows to `gradient`.
template <typename T>
void fold(Stream &stream, ConvGeometry geometry, const Tile &tile,
          const Buffer &gradient) {
  // The tile reaches only these inputs, counted over all samples.
  auto reach = [&](int64_t position, int64_t tap, int64_t past) {
    const Axis &axis = geometry.d;
    int64_t out =
        position % geometry.outputs / (geometry.outputs / axis.outputs);
    int64_t in = least(greatest<int64_t>(axis.getInput(out, tap) + past, 0),
                       axis.inputs);
    return (position / geometry.outputs * axis.inputs + in) *
           (geometry.inputs / axis.inputs);
  };
  int64_t first = tile.first, positions = tile.positions;
  int64_t begin = reach(first, 0, 0);
  int64_t count = reach(first + positions - 1, geometry.d.taps - 1, 1) - begin;

  const T *windows = tile.windows.getData<T>();
  T *out = gradient.getData<T>();
  forEach(stream, geometry.inputChannels * count, [=] __device__(int64_t i) {
    int64_t channel = i / count, sample = (begin + i % count) / geometry.inputs;
    int64_t input = (begin + i % count) % geometry.inputs;
    Accumulator<T> sum = 0;
    geometry.forEachOutput(input, [&](int64_t tap, int64_t output) {
      int64_t column = sample * geometry.outputs + output - first;
      if (column >= 0 && column < positions)
        sum += windows[(channel * geometry.taps + tap) * positions + column];
    });
    out[(sample * geometry.inputChannels + channel) * geometry.inputs +
        input] += sum;
  });
}

enum class Direction { ToTile, FromTile };

/// Copies between `y` [N, O, spatial] and the tile's outputs.
template <typename T>
void copyOutputs(Stream &stream, const ConvGeometry &geometry, const Buffer &y,
                 const Tile &tile, Direction direction) {
  T *whole = y.getData<T>(), *part = tile.outputs.getData<T>();
  int64_t first = tile.first, positions = tile.positions;
  int64_t channels = geometry.outputChannels, outputs = geometry.outputs;
  forEach(stream, channels * positions, [=] __device__(int64_t i) {
    int64_t position = first + i % positions;
    T &element =
        whole[(position / outputs * channels + i / positions) * outputs +
              position % outputs];
    if (direction == Direction::ToTile)
      part[i] = element;
    else
      element = part[i];
  });
}

template <typename T>
void repairOutput(Stream &stream, ConvGeometry geometry, const Buffer &x,
                  const Buffer &weight, const Buffer &y) {
  const T *in = x.getData<T>(), *filters = weight.getData<T>();
  T *out = y.getData<T>();
  forEach(stream, y.getNumElements(), [=] __device__(int64_t i) {
    if (!isnan(out[i]))
      return;
    int64_t plane = i / geometry.outputs, channels = geometry.inputChannels;
    const T *from =
        in + plane / geometry.outputChannels * channels * geometry.inputs;
    const T *taps =
        filters + plane % geometry.outputChannels * channels * geometry.taps;
    double sum = 0;
    for (int64_t c = 0; c < channels && !isnan(sum); ++c)
      geometry.forEachInput(
          i % geometry.outputs, [&](int64_t tap, int64_t input) {
            if (input >= 0)
              sum += Accumulator<T>(taps[c * geometry.taps + tap]) *
                     from[c * geometry.inputs + input];
          });
    out[i] = T(sum);
  });
}

template <typename T>
void repairWeightGradient(Stream &stream, ConvGeometry geometry,
                          const Buffer &x, const Buffer &cotangent,
                          const Buffer &gradient) {
  const T *in = x.getData<T>(), *outputs = cotangent.getData<T>();
  T *out = gradient.getData<T>();
  forEach(stream, gradient.getNumElements(), [=] __device__(int64_t i) {
    if (!isnan(out[i]))
      return;
    Point tap = geometry.getTapPoint(i % geometry.taps);
    int64_t c = i / geometry.taps % geometry.inputChannels;
    int64_t o = i / geometry.taps / geometry.inputChannels;
    int64_t count = geometry.samples * geometry.outputs;
    double sum = 0;
    for (int64_t j = 0; j < count && !isnan(sum); ++j) {
      int64_t sample = j / geometry.outputs, output = j % geometry.outputs;
      int64_t input = geometry.getInput(geometry.getOutputPoint(output), tap);
      if (input >= 0)
        sum +=
            Accumulator<T>(
                in[(sample * geometry.inputChannels + c) * geometry.inputs +
                   input]) *
            outputs[(sample * geometry.outputChannels + o) * geometry.outputs +
                    output];
    }
    out[i] = T(sum);
  });
}

bool isAnyEmpty(const Buffer &lhs, const Buffer &rhs, const Shape &result) {
  return lhs.getNumElements() == 0 || rhs.getNumElements() == 0 ||
         getNumElements(result) == 0;
}

} // namespace

static Buffer conv(CudaDevice &device, const ConvArgs &args) {
  Stream &stream = device.getStream();
  const Buffer &x = args.x;
  const Buffer &weight = args.weight;
  ConvOptions options(args);
  SgradElement element = x.getElement();
  const Shape &shape = args.sizes;
  if (isAnyEmpty(x, weight, shape))
    return stream.allocateFilled(element, shape);
  Buffer y = stream.allocate(element, shape);
  ConvGeometry geometry(x.getShape(), weight.getShape(), shape, options);
  if (options.depthwise) {
    convolveDepthwise(stream, geometry, x, weight, y);
    return y;
  }
  dispatchFloat(element, [&](auto zero) {
    using T = decltype(zero);
    forEachTile(stream, geometry, element, [&](const Tile &tile) {
      unfold<T>(stream, geometry, x, tile);
      runGemm(stream, {shape[1], tile.windows.getSize(0), tile.positions},
              weight, tile.windows, tile.outputs);
      copyOutputs<T>(stream, geometry, y, tile, Direction::FromTile);
    });
    if (geometry.reachesPadding())
      repairOutput<T>(stream, geometry, x, weight, y);
  });
  return y;
}

static Buffer convInputGrad(CudaDevice &device, const ConvInputGradArgs &args) {
  Stream &stream = device.getStream();
  const Buffer &cotangent = args.cotangent;
  const Buffer &weight = args.weight;
  const Shape &shape = args.sizes;
  ConvOptions options(args);
  SgradElement element = cotangent.getElement();
  if (isAnyEmpty(cotangent, weight, shape))
    return stream.allocateFilled(element, shape);
  ConvGeometry geometry(shape, weight.getShape(), cotangent.getShape(),
                        options);
  if (options.depthwise) {
    Buffer gradient = stream.allocate(element, shape);
    computeDepthwiseInputGrad(stream, geometry, cotangent, weight, gradient);
    return gradient;
  }
  Buffer gradient = stream.allocateFilled(element, shape);
  dispatchFloat(element, [&](auto zero) {
    using T = decltype(zero);
    forEachTile(stream, geometry, element, [&](const Tile &tile) {
      copyOutputs<T>(stream, geometry, cotangent, tile, Direction::ToTile);
      runGemm(stream,
              {tile.windows.getSize(0), geometry.outputChannels, tile.positions,
               /*transposeLhs=*/true},
              weight, tile.outputs, tile.windows);
      fold<T>(stream, geometry, tile, gradient);
    });
  });
  return gradient;
}

static Buffer convWeightGrad(CudaDevice &device,
                             const ConvWeightGradArgs &args) {
  Stream &stream = device.getStream();
  const Buffer &x = args.x;
  const Buffer &cotangent = args.cotangent;
  const Shape &shape = args.sizes;
  ConvOptions options(args);
  SgradElement element = x.getElement();
  if (isAnyEmpty(x, cotangent, shape))
    return stream.allocateFilled(element, shape);
  Buffer gradient = stream.allocate(element, shape);
  ConvGeometry geometry(x.getShape(), shape, cotangent.getShape(), options);
  if (options.depthwise) {
    computeDepthwiseWeightGrad(stream, geometry, x, cotangent, gradient);
    return gradient;
  }
  dispatchFloat(element, [&](auto zero) {
    using T = decltype(zero);
    forEachTile(stream, geometry, element, [&](const Tile &tile) {
      unfold<T>(stream, geometry, x, tile);
      copyOutputs<T>(stream, geometry, cotangent, tile, Direction::ToTile);
      runGemm(stream,
              {geometry.outputChannels, tile.positions, tile.windows.getSize(0),
               /*transposeLhs=*/false, /*transposeRhs=*/true},
              tile.outputs, tile.windows, gradient,
              /*accumulate=*/tile.first > 0);
    });
    if (geometry.reachesPadding())
      repairWeightGradient<T>(stream, geometry, x, cotangent, gradient);
  });
  return gradient;
}

static const RegisterKernels<conv, convInputGrad, convWeightGrad> registration;

} // namespace sgrad::runtime::cuda
