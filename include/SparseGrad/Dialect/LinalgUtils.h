//===- LinalgUtils.h - Reading structured ops -------------------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_LINALGUTILS_H
#define SPARSEGRAD_DIALECT_LINALGUTILS_H

#include "SparseGrad/Dialect/Emitter.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace sgrad {

Sizes getLoopSizes(Emitter &b, mlir::linalg::LinalgOp op);

/// The results of `map` at `indices`.
Sizes evaluate(mlir::AffineMap map, Exprs indices);

/// Copies `op`'s body to the insertion point, for the iteration `indices`, and
/// returns what it yields. `mapping` holds the block's arguments.
Values inlineBody(Emitter &b, mlir::linalg::LinalgOp op, Exprs indices,
                  mlir::IRMapping &mapping);

/// The op that combines output `index` with one term, if the body does nothing
/// else with that output and the op is commutative.
mlir::Operation *getCombiner(mlir::linalg::LinalgOp op, unsigned index);

/// The neutral element of an op that `getCombiner` can return.
mlir::TypedAttr getNeutralElement(mlir::Operation *combiner);

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_LINALGUTILS_H
