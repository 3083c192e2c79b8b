//===- Preconditions.h - What upstream ops take on trust --------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FRONTEND_PRECONDITIONS_H
#define SPARSEGRAD_TRANSFORMS_FRONTEND_PRECONDITIONS_H

#include "SparseGrad/Dialect/Emitter.h"

namespace sgrad {

/// Takes a condition, and a message whose first number is the one at fault.
using Require = llvm::function_ref<void(Expr, const llvm::Twine &, Exprs)>;

/// Builds each condition without which `op` would misbehave.
void visitPreconditions(Emitter &b, mlir::Operation *op, Require require);

/// Puts a run-time check of each of them before `op`.
void checkPreconditions(mlir::Operation *op);

bool isIntegerDivision(mlir::Operation *op);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FRONTEND_PRECONDITIONS_H
