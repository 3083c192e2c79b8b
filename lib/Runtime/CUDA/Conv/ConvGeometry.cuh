//===- ConvGeometry.cuh - The windows of a dense convolution ----*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_CONV_CONVGEOMETRY_CUH
#define SPARSEGRAD_RUNTIME_CUDA_CONV_CONVGEOMETRY_CUH

#include "Axis.cuh"
#include "Options.h"

namespace sgrad::runtime::cuda {

/// A position along the three axes.
struct Point {
  int64_t d, h, w;
};

/// Positions and taps count in row-major order. Two spatial dimensions are the
/// first and the last of three.
struct ConvGeometry {
  ConvGeometry(const Shape &x, const Shape &weight, const Shape &y,
               const ConvOptions &options)
      : samples(x[0]), inputChannels(x[1]), outputChannels(y[1]) {
    auto makeAxis = [&](size_t i) -> Axis {
      return {x[i + 2],          y[i + 2],           weight[i + 2],
              options.stride[i], options.padding[i], options.dilation[i]};
    };
    size_t rank = x.size() - 2;
    d = makeAxis(0);
    h = rank == 3 ? makeAxis(1) : Axis{1, 1, 1, 1, 0, 1};
    w = makeAxis(rank - 1);
    inputs = d.inputs * h.inputs * w.inputs;
    outputs = d.outputs * h.outputs * w.outputs;
    taps = d.taps * h.taps * w.taps;
  }

  bool reachesPadding() const {
    return d.reachesPadding() || h.reachesPadding() || w.reachesPadding();
  }

  __device__ Point getTapPoint(int64_t tap) const {
    int64_t line = tap / w.taps;
    return {line / h.taps, line % h.taps, tap % w.taps};
  }
  __device__ Point getOutputPoint(int64_t output) const {
    int64_t line = output / w.outputs;
    return {line / h.outputs, line % h.outputs, output % w.outputs};
  }

  /// The input that a tap of the output `out` reads, or -1 in the padding.
  __device__ int64_t getInput(Point out, Point tap) const {
    Point in{d.getInput(out.d, tap.d), h.getInput(out.h, tap.h),
             w.getInput(out.w, tap.w)};
    return d.contains(in.d) && h.contains(in.h) && w.contains(in.w)
               ? (in.d * h.inputs + in.h) * w.inputs + in.w
               : -1;
  }

  /// Calls `body(tap, input)` for each tap of `output`; see `getInput`.
  template <typename Body>
  __device__ __forceinline__ void forEachInput(int64_t output,
                                               Body body) const {
    Point out = getOutputPoint(output);
    int64_t tap = 0;
    for (int i = 0; i < d.taps; ++i)
      for (int j = 0; j < h.taps; ++j)
        for (int k = 0; k < w.taps; ++k)
          body(tap++, getInput(out, {i, j, k}));
  }

  /// Calls `body(tap, output)` for each window that reads `input`.
  template <typename Body>
  __device__ __forceinline__ void forEachOutput(int64_t input,
                                                Body body) const {
    int64_t line = input / w.inputs;
    d.forEachOutput(line / h.inputs, [&](int64_t i, int64_t outD) {
      h.forEachOutput(line % h.inputs, [&](int64_t j, int64_t outH) {
        w.forEachOutput(input % w.inputs, [&](int64_t k, int64_t outW) {
          body((i * h.taps + j) * w.taps + k,
               (outD * h.outputs + outH) * w.outputs + outW);
        });
      });
    });
  }

  int64_t samples, inputChannels, outputChannels;
  Axis d, h, w;
  /// For one sample and channel.
  int64_t inputs, outputs, taps;
};

/// The three products of a depthwise convolution. No buffer is empty, and each
/// writes all of its last.
void convolveDepthwise(Stream &stream, const ConvGeometry &geometry,
                       const Buffer &x, const Buffer &weight, const Buffer &y);
void computeDepthwiseInputGrad(Stream &stream, const ConvGeometry &geometry,
                               const Buffer &cotangent, const Buffer &weight,
                               const Buffer &gradient);
void computeDepthwiseWeightGrad(Stream &stream, const ConvGeometry &geometry,
                                const Buffer &x, const Buffer &cotangent,
                                const Buffer &gradient);

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_CONV_CONVGEOMETRY_CUH
