//===- GradOps.h - What all backward ops share ------------------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_GRADOPS_H
#define SPARSEGRAD_DIALECT_GRADOPS_H

#include "SparseGrad/Dialect/ReverseSweep.h"

namespace sgrad {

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

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_GRADOPS_H
