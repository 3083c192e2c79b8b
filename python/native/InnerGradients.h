//===- InnerGradients.h - Gradients in the middle of a function -*- C++ -*-===//

#ifndef SPARSEGRAD_PYTHON_INNERGRADIENTS_H
#define SPARSEGRAD_PYTHON_INNERGRADIENTS_H

#include "mlir/IR/Builders.h"

#include <vector>

namespace sgrad::python {

/// The gradients of `inputs`, which are distinct values of the block that `b`
/// is building. The ops that lead to `outputs` are copied into a function for
/// `sgrad.vjp`. Once that is inlined, each copy merges with its original.
std::vector<mlir::Value> buildGradients(mlir::ImplicitLocOpBuilder &b,
                                        llvm::ArrayRef<mlir::Value> outputs,
                                        llvm::ArrayRef<mlir::Value> cotangents,
                                        llvm::ArrayRef<mlir::Value> inputs);

} // namespace sgrad::python

#endif // SPARSEGRAD_PYTHON_INNERGRADIENTS_H
