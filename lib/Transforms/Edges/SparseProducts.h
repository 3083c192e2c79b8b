//===- SparseProducts.h - Weighted sums as sparse products ------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_EDGES_SPARSEPRODUCTS_H
#define SPARSEGRAD_TRANSFORMS_EDGES_SPARSEPRODUCTS_H

#include "Analysis/EqualSizes.h"

#include "SparseGrad/Dialect/Rt/EdgeOps.h"

namespace sgrad {

/// A sum by node of gathered rows, each perhaps times a number.
struct WeightedSum {
  static std::optional<WeightedSum> match(rt::EdgesOp op);

  rt::EdgesOp op;
  mlir::Value table, sources, targets;
  /// Null, or a number for each edge.
  mlir::Value weights;
};

/// Replaces the weighted sums of one block, in order, by the hand-tuned kernel.
class SparseProducts {
public:
  void replace(WeightedSum sum, const EqualSizes &sizes);

private:
  /// A sum and its gradient share one of these, and with it one sort.
  llvm::SmallVector<rt::GraphOp> graphs;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EDGES_SPARSEPRODUCTS_H
