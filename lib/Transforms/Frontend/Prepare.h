//===- Prepare.h - The steps of sgrad-prepare -------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FRONTEND_PREPARE_H
#define SPARSEGRAD_TRANSFORMS_FRONTEND_PREPARE_H

#include "mlir/IR/Operation.h"

namespace sgrad {

/// The body of `sgrad-prepare`.
mlir::LogicalResult prepare(mlir::Operation *root);

/// Refuses the ops and types under `root` that cannot run.
mlir::LogicalResult verifySupported(mlir::Operation *root);

/// Refuses regions, in `root` or under it, that lie within more than
/// `kMaxNesting` ops.
mlir::LogicalResult verifyNesting(mlir::Operation *root);

/// Rewrites an upstream op as others, which spares later passes from knowing
/// it. Leaves most ops as they are.
mlir::LogicalResult normalize(mlir::Operation *op);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FRONTEND_PREPARE_H
