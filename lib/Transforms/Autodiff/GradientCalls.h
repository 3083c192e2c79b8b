//===- GradientCalls.h - Gradients within a host's module -------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_AUTODIFF_GRADIENTCALLS_H
#define SPARSEGRAD_TRANSFORMS_AUTODIFF_GRADIENTCALLS_H

#include "mlir/IR/BuiltinOps.h"

namespace sgrad {

/// The `value_and_grad`, `vjp` and `jvp` ops under `root`.
llvm::SmallVector<mlir::Operation *> findGradientCalls(mlir::Operation *root);

/// Replaces `calls` by calls of new functions, and changes nothing else.
mlir::LogicalResult expandGradientCalls(mlir::ModuleOp module,
                                        llvm::ArrayRef<mlir::Operation *> calls,
                                        bool sinksMasks);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_AUTODIFF_GRADIENTCALLS_H
