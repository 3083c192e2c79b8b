//===- PassSupport.h - What the passes share --------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_PASSSUPPORT_H
#define SPARSEGRAD_TRANSFORMS_PASSSUPPORT_H

#include "SparseGrad/Dialect/Emitter.h"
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

/// Erases unused ops that have no effect.
void eraseDeadOps(mlir::Operation *root);

/// The value of a floating-point constant, of a splat, or of a fill with one.
std::optional<double> matchUniformConstant(mlir::Value value);

/// The scalar that `op` writes to all of its one output, or null.
mlir::Value matchFill(mlir::Operation *op);

/// The body of `sgrad-prepare`.
mlir::LogicalResult prepare(mlir::Operation *root);
/// Refuses the ops and types under `root` that cannot run.
mlir::LogicalResult verifySupported(mlir::Operation *root);
/// Refuses an op that lies within more than `kMaxNesting` others.
mlir::LogicalResult verifyNesting(mlir::Operation *op);
/// Rewrites an upstream op as others, which spares later passes from knowing
/// it. Leaves most ops as they are.
mlir::LogicalResult normalize(mlir::Operation *op);

/// An op of `arith` or `math` on tensors, as a `linalg.generic`.
void convertTensorElementwise(mlir::Operation *op);
/// Turns tensor constants into fills and runtime calls.
void convertTensorConstants(mlir::Operation *root);

/// Inlines the calls that are not recursive, and then the calls in those.
class CallInliner {
public:
  CallInliner(mlir::SymbolTable &symbols, bool keepCustomGradients)
      : symbols(symbols), keepCustomGradients(keepCustomGradients) {}
  mlir::LogicalResult run(mlir::func::FuncOp function);

private:
  bool isRecursive(mlir::func::FuncOp function);

  mlir::SymbolTable &symbols;
  bool keepCustomGradients;
  llvm::DenseMap<mlir::Operation *, bool> recursive;
};

void registerBufferizationModels(mlir::DialectRegistry &registry);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_PASSSUPPORT_H
