//===- Prepare.h - The steps of sgrad-prepare -------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FRONTEND_PREPARE_H
#define SPARSEGRAD_TRANSFORMS_FRONTEND_PREPARE_H

#include "SparseGrad/Dialect/Emitter.h"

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

/// Rewrites an op that makes, converts, counts or frees a sparse tensor as
/// `sgrad` ops. Leaves any other as it is.
mlir::LogicalResult raiseSparseIdiom(mlir::Operation *op);

/// Whether `op` makes a tensor without giving its elements.
bool isFreshTensor(mlir::Operation *op);

/// `source` as a `type`. Either may be sparse or dense.
mlir::Value buildConversion(Emitter &b, mlir::Value source, mlir::Type type);

/// Removes the encodings under `root` that have only dense levels.
void dropDenseEncodings(mlir::Operation *root);

/// Replaces the encodings under `root` that store blocks by plain ones.
void lowerBlockLayouts(mlir::Operation *root);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FRONTEND_PREPARE_H
