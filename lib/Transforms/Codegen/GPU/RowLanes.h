//===- RowLanes.h - One launch for nests over the same rows -----*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_CODEGEN_GPU_ROWLANES_H
#define SPARSEGRAD_TRANSFORMS_CODEGEN_GPU_ROWLANES_H

#include "mlir/IR/Operation.h"

namespace sgrad {

/// Replaces each reduction along rows, with its producers and consumers, by one
/// kernel.
void fuseRowsInLanes(mlir::Operation *root);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CODEGEN_GPU_ROWLANES_H
