//===- SparseLinalg.h - linalg ops on sparse tensors ------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_SPARSELINALG_H
#define SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_SPARSELINALG_H

#include "mlir/IR/Operation.h"

namespace sgrad {

/// Whether `op` is a `linalg` op with a sparse operand or a semiring op.
bool isSparseLinalg(mlir::Operation *op);

/// Replaces each such op under `root`.
mlir::LogicalResult lowerSparseLinalg(mlir::Operation *root);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_SPARSELINALG_H
