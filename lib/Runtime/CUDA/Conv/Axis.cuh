//===- Axis.cuh - One spatial dimension of a convolution --------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_CONV_AXIS_CUH
#define SPARSEGRAD_RUNTIME_CUDA_CONV_AXIS_CUH

#include "CUDA/Device/Launch.cuh"

namespace sgrad::runtime::cuda {

struct Axis {
  /// The input that `tap` of `out` reads, which may be in the padding.
  __host__ __device__ int64_t getInput(int64_t out, int64_t tap) const {
    return out * stride - padding + tap * dilation;
  }
  bool reachesPadding() const {
    return padding > 0 || getInput(outputs - 1, taps - 1) >= inputs;
  }
  /// Whether two windows may hold the same input.
  bool overlaps() const { return (taps - 1) * dilation >= stride; }
  __device__ bool contains(int64_t in) const { return in >= 0 && in < inputs; }

  /// Calls `body(tap, out)` for each output that reads `in`.
  template <typename Body>
  __device__ __forceinline__ void forEachOutput(int64_t in, Body body) const {
#pragma unroll 1
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t start = in + padding - tap * dilation;
      if (start < 0)
        return;
      int64_t out = stride == 1 ? start : start / stride;
      if (out * stride == start && out < outputs)
        body(tap, out);
    }
  }
  __device__ int64_t countOutputs(int64_t in) const {
    int64_t count = 0;
    forEachOutput(in, [&](int64_t, int64_t) { ++count; });
    return count;
  }

  int64_t inputs, outputs, taps, stride, padding, dilation;
};

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_CONV_AXIS_CUH
