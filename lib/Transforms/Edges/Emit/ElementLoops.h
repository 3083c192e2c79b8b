//===- ElementLoops.h - Edge programs, an element at a time -----*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_EDGES_EMIT_ELEMENTLOOPS_H
#define SPARSEGRAD_TRANSFORMS_EDGES_EMIT_ELEMENTLOOPS_H

#include "Analysis/EqualSizes.h"

#include "SparseGrad/Dialect/Grouping.h"
#include "SparseGrad/Dialect/Rt/EdgeOps.h"

namespace sgrad {

/// Emits the schedules `whole`, `by_edge` and `by_node` of one block, in order.
/// They are loop nests, which any device runs. Each gives the op's results.
class ElementLoops {
public:
  /// `sizes` must follow the block.
  explicit ElementLoops(const EqualSizes &sizes) : sizes(sizes) {}

  Values emitWhole(rt::EdgesOp op);
  Values emitByEdge(rt::EdgesOp op);
  Values emitByNode(rt::EdgesOp op, bool cuda);

private:
  /// Where a kernel is among the edges, if it goes through them by node.
  struct Cursor {
    mlir::Value list;
    Expr slot, edge;
    /// Unknown unless the kernel has it at hand.
    Expr node;
  };
  struct SortedRows {
    mlir::Value rows, list;
  };

  Values inlineRegion(rt::EdgesOp op);
  bool isInlined(mlir::Value tensor) const {
    return inlined.contains(tensor.getDefiningOp());
  }
  std::pair<Grouping, mlir::Value> getGroups(Emitter &b, mlir::Value list);
  Expr read(Emitter &body, Emitter &outside, const Cursor &cursor,
            mlir::Value tensor, Exprs at);

  const EqualSizes &sizes;
  /// Each list's groups, and their number.
  llvm::DenseMap<mlir::Value, std::pair<Grouping, mlir::Value>> groupings;
  /// Of the current op: its inlined ops, and the gathers that give its sorted
  /// inputs in the listed order.
  llvm::DenseSet<mlir::Operation *> inlined;
  llvm::DenseMap<mlir::Value, SortedRows> unsortings;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EDGES_EMIT_ELEMENTLOOPS_H
