//===- RowFusion.h - One kernel for nests over the same rows ----*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_CODEGEN_CPU_ROWFUSION_H
#define SPARSEGRAD_TRANSFORMS_CODEGEN_CPU_ROWFUSION_H

#include "SparseGrad/Dialect/Emitter.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace sgrad {

/// What fusion must know of the `linalg` op that a kernel came from. At *depth*
/// d, a row is one point of the first d dimensions of the op's output.
struct RowNest {
  /// Describes `op`, before its body is rewritten.
  explicit RowNest(mlir::linalg::LinalgOp op);

  /// The sizes of the loops: first those of the output's leading dimensions.
  llvm::SmallVector<mlir::OpFoldResult> sizes;
  /// The greatest depth at which the kernel's tasks go row by row, as many to
  /// each.
  unsigned depth;
  /// For each buffer, the greatest at which a row touches only that row of it.
  llvm::SmallDenseMap<mlir::Value, unsigned> depths;
  bool reduces;
};

/// By their `sgrad_rt.parallel`.
using RowNests = llvm::DenseMap<mlir::Operation *, RowNest>;

/// Merges each reduction along rows with its producers and consumers.
void fuseRows(mlir::Operation *root, RowNests nests);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CODEGEN_CPU_ROWFUSION_H
