//===- SegmentReduction.h - Reduces slices group by group -------*- C++ -*-===//
//
// Each group is one task, which adds its slices in their listed order. So that
// a node with a million edges does not fall to one thread, the sorted list is
// also cut into chunks of one length. A group's own task stops at the
// second cut after its start, and each later chunk of the group is a task of
// its own. The cuts depend on nothing but the indices, so the results do not
// depend on the threads or on the device's scheduling.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_TRANSFORMS_EDGES_EMIT_SEGMENTREDUCTION_H
#define SPARSEGRAD_TRANSFORMS_EDGES_EMIT_SEGMENTREDUCTION_H

#include "SparseGrad/Dialect/Grouping.h"

namespace sgrad {

/// Several reductions of slices that have one shape and one list of indices.
struct SegmentReduction {
  struct Output {
    Combiner combiner;
    mlir::Type element;
    /// Of the result. Rows beyond the last group are neutral, and groups beyond
    /// the last row are empty.
    Expr numRows;
  };

  const Grouping &groups;
  Expr numSlots;
  /// The number of groups, and then the sizes of a slice.
  Sizes sizes;
  llvm::SmallVector<Output> outputs;
  /// Gives a term for each output: the element `inner` of the slice in `slot`,
  /// which belongs to `group`.
  llvm::function_ref<Sizes(Expr group, Expr slot, Exprs inner)> getTerms;

  Values build(Emitter &b, bool cuda) const;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EDGES_EMIT_SEGMENTREDUCTION_H
