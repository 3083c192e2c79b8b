//===- RowFusion.h - One kernel for nests over the same rows ----*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_CODEGEN_CPU_ROWFUSION_H
#define SPARSEGRAD_TRANSFORMS_CODEGEN_CPU_ROWFUSION_H

#include "Codegen/RowGroup.h"

namespace sgrad {

/// Merges each reduction along rows with its producers and consumers.
void fuseRows(mlir::Operation *root, RowNests nests);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CODEGEN_CPU_ROWFUSION_H
