//===- UpstreamOps.h - Upstream tensor ops as loop nests --------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FRONTEND_UPSTREAMOPS_H
#define SPARSEGRAD_TRANSFORMS_FRONTEND_UPSTREAMOPS_H

#include "SparseGrad/Dialect/Emitter.h"

namespace sgrad {

/// Rewrites an op of `arith` or `math` on tensors as a `linalg.generic`.
void convertTensorElementwise(mlir::Operation *op);

/// Turns the tensor constants under `root` into fills and runtime calls.
void convertTensorConstants(mlir::Operation *root);

/// Does both under `root`, generalises named `linalg` ops, and makes reshapes
/// views.
void convertUpstreamOps(mlir::Operation *root);

/// The sizes that a `collapse_shape`, an `expand_shape` or a `reshape` gives.
Sizes getReshapedSizes(Emitter &b, mlir::Operation *op);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FRONTEND_UPSTREAMOPS_H
