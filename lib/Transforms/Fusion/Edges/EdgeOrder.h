//===- EdgeOrder.h - Edge tensors stored by node ----------------*- C++ -*-===//
//
// A few numbers for each edge, such as attention scores, are stored and read by
// several kernels. In the listed order, each of those would jump about in them,
// and the kernel that writes them would jump between the rows of both ends. So
// they are stored in the order of the first scatter's groups, which is by
// target.
//
// The IR says so: readers get a gather that restores the listed order, which is
// right for any of them. Fused kernels look through it, and it is left dead.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_TRANSFORMS_FUSION_EDGES_EDGEORDER_H
#define SPARSEGRAD_TRANSFORMS_FUSION_EDGES_EDGEORDER_H

#include "Analysis/EdgeValues.h"

#include "SparseGrad/Dialect/Grouping.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"

namespace sgrad {

/// Has each sum of messages over all edges go by way of their sums by node.
/// Those join the pass over each node's edges that computes the messages
/// anyway. Returns whether there was one.
bool sumByNodeFirst(mlir::Block &block, EqualSizes sizes);

/// The groupings of one block, and the tensors whose rows are in their order.
class EdgeOrder {
public:
  /// Where a kernel is among the edges, if it goes through them by group.
  struct Cursor {
    mlir::Value indices;
    Expr slot, edge;
    /// Unknown unless the kernel has it at hand.
    Expr group;
  };

  EdgeOrder(mlir::Block &block, const EdgeValues &values,
            const EqualSizes &sizes);

  /// The groups of `scatter`'s indices, and their number. The first call for a
  /// list of indices builds them.
  const std::pair<Grouping, mlir::Value> &getGroups(Emitter &b,
                                                    rt::ScatterOp scatter);

  /// Decides whether `op` should store its rows by slot. If so, it gives the
  /// scatter whose groups those are, and the caller must reorder `op`'s rows.
  rt::ScatterOp sortResult(mlir::linalg::GenericOp op);
  /// Whether `tensor` only puts the rows of a sorted one in the listed order.
  bool isUnsorting(mlir::Value tensor) const {
    return unsortings.contains(tensor);
  }

  /// In a kernel's `body`, an element of a stored tensor. `at` is in terms of
  /// the listed order, and what can be prepared is built `outside`.
  Expr read(Emitter &body, Emitter &outside, const Cursor &cursor,
            mlir::Value tensor, Exprs at) const;

private:
  struct SortedRows {
    mlir::Value rows, indices;
  };

  bool findReadViews(mlir::Value tensor, Values &views) const;

  const EdgeValues &values;
  const EqualSizes &sizes;
  llvm::SmallVector<rt::ScatterOp> scatters;
  llvm::DenseMap<mlir::Value, std::pair<Grouping, mlir::Value>> groupings;
  llvm::DenseMap<mlir::Value, SortedRows> unsortings;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FUSION_EDGES_EDGEORDER_H
