//===- EdgeOrder.h - Edge tensors stored by node ----------------*- C++ -*-===//
//
// A few numbers for each edge, such as attention scores, are stored and read by
// several kernels. In the listed order, each of those would jump about in them,
// and the kernel that writes them would jump between the rows of both ends. So
// they are stored in the order of the first scatter's groups, which is by
// target.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_TRANSFORMS_EDGES_EDGEORDER_H
#define SPARSEGRAD_TRANSFORMS_EDGES_EDGEORDER_H

#include "EdgeValues.h"

#include "SparseGrad/Dialect/Grouping.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"

namespace sgrad {

/// Has each sum of messages over all edges go by way of their sums by node.
/// Those join the pass over each node's edges that computes the messages
/// anyway.
void sumByNodeFirst(mlir::Block &block, EqualSizes sizes);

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

  /// Decides whether `op` stores its rows by slot. If so, it gives the scatter
  /// whose groups those are, and all readers of the result must use `read`.
  rt::ScatterOp sortResult(mlir::linalg::GenericOp op);
  bool isSorted(mlir::Value tensor) const { return sorted.contains(tensor); }

  /// In a kernel's `body`, an element of a stored tensor. `at` is in terms of
  /// the listed order, and what can be prepared is built `outside`.
  Expr read(Emitter &body, Emitter &outside, const Cursor &cursor,
            mlir::Value tensor, Exprs at) const;

private:
  bool findReadViews(mlir::Value tensor, Values &views) const;

  const EdgeValues &values;
  const EqualSizes &sizes;
  llvm::SmallVector<rt::ScatterOp> scatters;
  llvm::DenseMap<mlir::Value, std::pair<Grouping, mlir::Value>> groupings;
  /// For a tensor, the indices by which its rows are sorted.
  llvm::DenseMap<mlir::Value, mlir::Value> sorted;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EDGES_EDGEORDER_H
