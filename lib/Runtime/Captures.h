//===- Captures.h - What host calls need of CUDA graphs ---------*- C++ -*-===//
//
// Only the CUDA device has these kernels.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_CAPTURES_H
#define SPARSEGRAD_RUNTIME_CAPTURES_H

#include "SparseGrad/Runtime/Kernel.h"

namespace sgrad::runtime {

/// Keeps `object` for as long as the graph that is being captured can run.
struct HoldInGraphArgs {
  static constexpr const char *kName = "hold_in_graph";
  using Result = void;
  Ref<const Object> object;
};

/// How often this thread has done what a capture refuses, such as waiting.
struct CountUncapturableArgs {
  static constexpr const char *kName = "count_uncapturable";
  using Result = int64_t;
};

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_CAPTURES_H
