//===- SparseLinalg.h - linalg ops on sparse tensors ------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_SPARSELINALG_H
#define SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_SPARSELINALG_H

#include "mlir/IR/Operation.h"

namespace sgrad {

/// Rewrites an `arith` or `math` op on sparse tensors as a `linalg.generic`.
/// Leaves any other op as it is.
void generalizeSparseElementwise(mlir::Operation *op);

/// Whether `op` is a `linalg` op with a sparse operand or a semiring op.
bool isSparseLinalg(mlir::Operation *op);

/// Replaces each such op under `root`.
mlir::LogicalResult lowerSparseLinalg(mlir::Operation *root);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_SPARSELINALG_H
