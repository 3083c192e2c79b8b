//===- SparseLinalg.h - linalg ops on sparse tensors ------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_SPARSELINALG_H
#define SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_SPARSELINALG_H

#include "mlir/IR/Operation.h"

namespace sgrad {

/// Rewrites the `linalg` ops under `root` that have a sparse operand as ops on
/// patterns and on dense values.
void lowerSparseLinalg(mlir::Operation *root);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_SPARSELINALG_H
