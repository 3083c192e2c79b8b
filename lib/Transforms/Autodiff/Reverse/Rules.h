//===- Rules.h - What the derivative rules share ----------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_AUTODIFF_REVERSE_RULES_H
#define SPARSEGRAD_TRANSFORMS_AUTODIFF_REVERSE_RULES_H

#include "SparseGrad/Dialect/ReverseSweep.h"

namespace sgrad {

/// A tape of the same type and length, with zeros for its floating-point
/// values.
mlir::Value buildZeroTape(Emitter &b, mlir::Value tape);
/// As `buildZerosLike`, but a tape's cotangent has a type of its own.
mlir::Value buildZeroCotangent(Emitter &b, mlir::Value value);
mlir::Value addTapeCotangents(Emitter &b, mlir::Value lhs, mlir::Value rhs);

/// Rewrites an `scf.while` as a `CarryingLoop`. Its first region then runs once
/// before the loop, and again at the end of each iteration.
void rotateWhile(mlir::Operation *op);

void registerControlFlowDerivatives(mlir::DialectRegistry &registry);
void registerLinalgDerivatives(mlir::DialectRegistry &registry);
void registerLoopDerivatives(mlir::DialectRegistry &registry);
void registerScalarDerivatives(mlir::DialectRegistry &registry);
void registerTensorDerivatives(mlir::DialectRegistry &registry);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_AUTODIFF_REVERSE_RULES_H
