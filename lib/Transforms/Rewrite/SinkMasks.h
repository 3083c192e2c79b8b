//===- SinkMasks.h - Computes at a mask's entries only ----------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_REWRITE_SINKMASKS_H
#define SPARSEGRAD_TRANSFORMS_REWRITE_SINKMASKS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace sgrad {

/// The body of `sgrad-sink-masks`, without its remarks.
mlir::LogicalResult sinkMasks(mlir::func::FuncOp function);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_REWRITE_SINKMASKS_H
