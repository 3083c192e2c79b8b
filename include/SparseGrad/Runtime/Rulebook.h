//===- Rulebook.h - The neighbours of a sparse convolution ------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_RULEBOOK_H
#define SPARSEGRAD_RUNTIME_RULEBOOK_H

#include "SparseGrad/Runtime/Pattern.h"

#include <array>

namespace sgrad::runtime {

/// The window of a sparse convolution. A site is a stored voxel, and a tap is
/// one position of the window: along each of D, H and W, it joins the sites at
/// in = out * stride - padding + tap * dilation.
struct SiteWindow {
  std::array<int64_t, 3> size, stride, padding, dilation;
  /// The output sites are the input's; `padding` already centres the window.
  bool submanifold = false;
  bool ceilMode = false;
  /// `in` and `out` change places, in an output grid of `extents`.
  bool generative = false;
  std::array<int64_t, 3> extents = {};
};

/// Which input site each tap of each output site reads. Taps count in
/// row-major order. Each device derives its own subclass.
class Rulebook : public Object {
public:
  const SiteWindow window;
  /// Patterns over N, D, H and W.
  const PatternRef input, output;

protected:
  Rulebook(const SiteWindow &window, PatternRef input, PatternRef output)
      : window(window), input(std::move(input)), output(std::move(output)) {}
};

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_RULEBOOK_H
