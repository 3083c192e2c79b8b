//===- SinkMasks.h - Computes masked expressions at the mask only -*- C++
//-*-===//

#ifndef SPARSEGRAD_TRANSFORMS_SINKMASKS_H
#define SPARSEGRAD_TRANSFORMS_SINKMASKS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace sgrad {

/// The body of `sgrad-sink-masks`, without its remarks.
void sinkMasks(mlir::func::FuncOp function);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_SINKMASKS_H
