//===- Semirings.h - Bodies that ask what is stored -------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_SEMIRINGS_H
#define SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_SEMIRINGS_H

#include "SparseGrad/Dialect/Emitter.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"

namespace sgrad {

inline bool isSemiringOp(mlir::Operation *op) {
  return mlir::isa<mlir::sparse_tensor::BinaryOp, mlir::sparse_tensor::ReduceOp,
                   mlir::sparse_tensor::SelectOp, mlir::sparse_tensor::UnaryOp>(
      op);
}

/// Rewrites the semiring ops in `op`'s body as ordinary ones, except a `reduce`
/// that updates an output. For each result, it returns the i1 of the body that
/// says whether an iteration gives that result a value.
mlir::FailureOr<Values> expandSemirings(mlir::linalg::GenericOp op);

/// Copies a semiring op's `region`, and returns what it yields.
mlir::Value inlineSemiringRegion(Emitter &b, mlir::Region &region,
                                 mlir::ValueRange arguments);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_SEMIRINGS_H
