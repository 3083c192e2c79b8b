//===- Autodiff.h - Parts of differentiation that files share ---*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_AUTODIFF_AUTODIFF_H
#define SPARSEGRAD_DIALECT_AUTODIFF_AUTODIFF_H

#include "SparseGrad/Dialect/ReverseSweep.h"

namespace sgrad {

class Decomposer;

/// The rule of an op that has a backward op.
mlir::LogicalResult addGradOp(ReverseSweep &sweep, mlir::Operation *op,
                              const GradOpInfo &info);
/// The shape rule of every backward op.
void checkGradShapes(ShapeRule &rule, mlir::Operation *gradOp,
                     const GradOpInfo &info);
/// Builds a backward op's results by differentiating the forward op's
/// decomposition. What that computes again is dead, or merged by CSE.
Values differentiateForwardOp(Decomposer &b, mlir::Operation *gradOp,
                              const GradOpInfo &info);
/// Picks those of `gradients`, one for each operand, that `wrt` lists.
Values selectGradients(llvm::ArrayRef<int64_t> wrt, mlir::ValueRange gradients);

/// The gradient of an operand `like` that was broadcast.
mlir::Value unbroadcast(Emitter &b, mlir::Value gradient, mlir::Value like);

/// Applies `combine` to the floating-point values of tapes of one length.
mlir::Value zipTapes(Emitter &b, mlir::ValueRange tapes,
                     llvm::function_ref<mlir::Value(mlir::ValueRange)> combine);

void registerControlFlowDerivatives(mlir::DialectRegistry &registry);
void registerLinalgDerivatives(mlir::DialectRegistry &registry);
void registerScalarDerivatives(mlir::DialectRegistry &registry);
void registerTensorDerivatives(mlir::DialectRegistry &registry);

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_AUTODIFF_AUTODIFF_H
