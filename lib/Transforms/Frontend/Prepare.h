//===- Prepare.h - The steps of sgrad-prepare -------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FRONTEND_PREPARE_H
#define SPARSEGRAD_TRANSFORMS_FRONTEND_PREPARE_H

#include "SparseGrad/Dialect/Emitter.h"

namespace sgrad {

/// The body of `sgrad-prepare`. If another compiler will run the result,
/// `keepsForeignOps` lets that compiler's own ops pass.
mlir::LogicalResult prepare(mlir::Operation *root, bool keepsForeignOps);

/// Refuses the ops and types under `root` that cannot run.
mlir::LogicalResult verifySupported(mlir::Operation *root,
                                    bool keepsForeignOps);

/// Refuses regions, in `root` or under it, that lie within more than
/// `kMaxNesting` ops.
mlir::LogicalResult verifyNesting(mlir::Operation *root);

/// Rewrites an upstream op as others, which spares later passes from knowing
/// it. Leaves most ops as they are.
mlir::LogicalResult normalize(mlir::Operation *op);

/// Rewrites an op that makes, converts, counts or frees a sparse tensor as
/// `sgrad` ops. Leaves any other as it is.
mlir::LogicalResult raiseSparseIdiom(mlir::Operation *op);

/// Whether `op` reshapes, joins, pads or slices tensors.
bool isShapeOp(mlir::Operation *op);
/// Rewrites such an op as `sgrad` ops, if it has a sparse operand or result.
void raiseSparseShapeOp(mlir::Operation *op);

/// Whether `op` is a `linalg` op that multiplies dense matrices.
bool isDenseProduct(mlir::Operation *op);
/// Rewrites such an op as an `sgrad.matmul`. Leaves any other as it is.
void raiseDenseProduct(mlir::Operation *op);

/// Whether an operand or a result of `op` is sparse.
bool hasSparseValues(mlir::Operation *op);

/// Whether `op` makes a tensor without giving its elements.
bool isFreshTensor(mlir::Operation *op);

/// `source` as a `type`. Either may be sparse or dense, and hold any numbers.
mlir::Value buildConversion(Emitter &b, mlir::Value source, mlir::Type type);

/// Removes the encodings under `root` that have only dense levels.
void dropDenseEncodings(mlir::Operation *root);

/// Replaces the encodings under `root` that store blocks by plain ones.
void lowerBlockLayouts(mlir::Operation *root);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FRONTEND_PREPARE_H
