//===- Autodiff.h - Adding gradient entry points ----------------*- C++ -*-===//
//
// Each function reports its errors as diagnostics.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_TRANSFORMS_AUTODIFF_H
#define SPARSEGRAD_TRANSFORMS_AUTODIFF_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace sgrad {

/// Adds the public `<f>_vjp(arguments..., cotangents...) -> (results...,
/// gradients...)`, with a cotangent for each floating-point result and a
/// gradient for each parameter in `wrt`.
mlir::FailureOr<mlir::func::FuncOp> addVjpFunction(mlir::func::FuncOp function,
                                                   llvm::ArrayRef<int64_t> wrt);

/// Adds a function that `buildPipeline` turns into the public
/// `<f>_forward(arguments...) -> (results..., saved...)` and
/// `<f>_backward(saved..., cotangents...) -> gradients`. Saved values are
/// scalars and tensors.
mlir::LogicalResult addSuspendingFunction(mlir::func::FuncOp function,
                                          llvm::ArrayRef<int64_t> wrt);

/// Adds those two functions at once, for a host that wants them as `sgrad` ops.
/// Since they are cut before fusion, they save a graph layer's messages, and
/// both run a differentiated loop. The rest of the module is left as it is.
mlir::FailureOr<std::pair<mlir::func::FuncOp, mlir::func::FuncOp>>
addSplitFunctions(mlir::func::FuncOp function, llvm::ArrayRef<int64_t> wrt,
                  bool optimize = true);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_AUTODIFF_H
