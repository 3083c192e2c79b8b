//===- DenseConv.h - The geometry of a dense convolution --------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_CONV_DENSECONV_H
#define SPARSEGRAD_RUNTIME_CPU_CONV_DENSECONV_H

#include "CPU/Device/CPUDevice.h"

#include <algorithm>

namespace sgrad::runtime::cpu {

/// One spatial dimension: in = out * stride - padding + tap * dilation.
struct ConvAxis {
  int64_t in = 1, out = 1, window = 1, stride = 1, padding = 0, dilation = 1;

  /// The range of i below `count` for which `i * stride + shift` is an input.
  std::pair<int64_t, int64_t> clip(int64_t shift, int64_t count) const {
    int64_t begin = std::clamp<int64_t>(divideCeil(-shift, stride), 0, count);
    return {begin, std::clamp(divideCeil(in - shift, stride), begin, count)};
  }
};

/// Which of the three arrays is computed from the other two.
enum class ConvPass { Output, InputGradient, WeightGradient };

/// No array is empty. A 2-D convolution has a leading axis of one position.
struct ConvProblem {
  ConvPass pass;
  bool depthwise;
  Buffer x, weight, y;
  int64_t images, inChannels, outChannels;
  /// The number of positions in a channel of x, of y and of the weight.
  int64_t inSize, outSize, taps;
  std::array<ConvAxis, 3> axes;

  std::array<int64_t, 3> splitTap(int64_t tap) const {
    return {tap / axes[2].window / axes[1].window,
            tap / axes[2].window % axes[1].window, tap % axes[2].window};
  }
};

void convolveAllChannels(CPUDevice &device, const ConvProblem &problem);
void convolveDepthwise(CPUDevice &device, const ConvProblem &problem);
/// Runs after either, and replaces the NaNs that are due to padding.
void repairConvolution(CPUDevice &device, const ConvProblem &problem);

/// Calls `fn(i, i * stride)` for each i below `count`. The usual strides get
/// loops of their own, which vectorise.
template <typename Fn>
[[gnu::always_inline]] inline void forEachStrided(int64_t count, int64_t stride,
                                                  const Fn &fn) {
  if (stride == 1) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i)
      fn(i, i);
  } else if (stride == 2) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i)
      fn(i, 2 * i);
  } else {
    for (int64_t i = 0; i < count; ++i)
      fn(i, i * stride);
  }
}

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_CONV_DENSECONV_H
