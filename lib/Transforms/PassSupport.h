//===- PassSupport.h - What the passes share --------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_PASSSUPPORT_H
#define SPARSEGRAD_TRANSFORMS_PASSSUPPORT_H

#include "SparseGrad/Dialect/Emitter.h"
#include "SparseGrad/Dialect/Layout.h"
#include "SparseGrad/Transforms/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

namespace sgrad {

/// The ops of type `Op` under `root`, inner ones first, which a pass may then
/// replace as it goes.
template <typename Op = mlir::Operation *>
llvm::SmallVector<Op> collect(mlir::Operation *root) {
  llvm::SmallVector<Op> ops;
  root->walk([&](Op op) {
    if (static_cast<mlir::Operation *>(op) != root)
      ops.push_back(op);
  });
  return ops;
}

inline void replaceOp(mlir::Operation *op, mlir::ValueRange values) {
  op->replaceAllUsesWith(values);
  op->erase();
}

/// How many values stand for one of `type` after `sgrad-split-patterns`.
inline unsigned getNumParts(mlir::Type type) { return isSparse(type) ? 2 : 1; }

/// The type that an entry point had before that pass.
mlir::FunctionType getHostType(mlir::Operation *function);

/// How many arguments of its function the ops before an `sgrad_rt.suspend`
/// have.
unsigned getNumForwardArguments(mlir::Operation *suspend);

/// The positions of the arguments that an entry point may overwrite.
llvm::ArrayRef<int64_t> getWritableArguments(mlir::Operation *function);
/// Whether `value` is one of those.
bool isWritableArgument(mlir::Value value);

/// The operands of `op`, and the values that its regions use from outside it.
llvm::SetVector<mlir::Value> getInputs(mlir::Operation *op);

/// Erases unused ops that have no effect.
void eraseDeadOps(mlir::Operation *root);

/// The value of a floating-point constant, of a splat, or of a fill with one.
std::optional<double> matchUniformConstant(mlir::Value value);

/// The scalar that `op` writes to all of its one output, or null.
mlir::Value matchFill(mlir::Operation *op);

/// Erases `replaced`, ops that a rewrite has left without uses, and the ops
/// that only they needed. Their run-time size checks stay, so that optimised
/// code reports a mistake in the same words and at the same place.
mlir::LogicalResult
eraseKeepingChecks(mlir::Operation *root,
                   llvm::ArrayRef<mlir::Operation *> replaced);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_PASSSUPPORT_H
