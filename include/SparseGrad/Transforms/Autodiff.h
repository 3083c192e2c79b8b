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

/// Keeps `op`, which repeats work, from printing again. It erases the prints
/// inside `op`, and has its calls go to new, silent copies of their functions.
/// Those are differentiated by the same gradient functions as before.
void silence(mlir::Operation *op);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_AUTODIFF_H
