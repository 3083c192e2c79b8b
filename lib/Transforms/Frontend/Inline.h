//===- Inline.h - Inlines calls that are not recursive ----------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FRONTEND_INLINE_H
#define SPARSEGRAD_TRANSFORMS_FRONTEND_INLINE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace sgrad {

/// Inlines the calls that are not recursive, and then the calls in those.
class CallInliner {
public:
  CallInliner(mlir::SymbolTable &symbols, bool keepCustomGradients)
      : symbols(symbols), keepCustomGradients(keepCustomGradients) {}
  mlir::LogicalResult run(mlir::Operation *root);

private:
  bool isRecursive(mlir::func::FuncOp function);

  mlir::SymbolTable &symbols;
  bool keepCustomGradients;
  llvm::DenseMap<mlir::Operation *, bool> recursive;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FRONTEND_INLINE_H
