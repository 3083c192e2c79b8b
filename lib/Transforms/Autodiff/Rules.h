//===- Rules.h - What the derivative rules share ----------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_AUTODIFF_RULES_H
#define SPARSEGRAD_TRANSFORMS_AUTODIFF_RULES_H

#include "SparseGrad/Dialect/ReverseSweep.h"

namespace sgrad {

/// Applies `combine` to the floating-point values of tapes of one length.
mlir::Value zipTapes(Emitter &b, mlir::ValueRange tapes,
                     llvm::function_ref<mlir::Value(mlir::ValueRange)> combine);

/// Rewrites an `scf.while` as a `CarryingLoop`. Its first region then runs once
/// before the loop, and again at the end of each iteration.
void rotateWhile(mlir::Operation *op);

void registerControlFlowDerivatives(mlir::DialectRegistry &registry);
void registerLinalgDerivatives(mlir::DialectRegistry &registry);
void registerLoopDerivatives(mlir::DialectRegistry &registry);
void registerScalarDerivatives(mlir::DialectRegistry &registry);
void registerTensorDerivatives(mlir::DialectRegistry &registry);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_AUTODIFF_RULES_H
