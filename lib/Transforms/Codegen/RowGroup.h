//===- RowGroup.h - Nests over the same rows --------------------*- C++ -*-===//
//
// A softmax, a layer norm or a loss alternates between reductions along rows
// and elementwise ops, and each of those would be a pass over memory. This
// finds the ones that can be one kernel, which each target then builds.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_TRANSFORMS_CODEGEN_ROWGROUP_H
#define SPARSEGRAD_TRANSFORMS_CODEGEN_ROWGROUP_H

#include "SparseGrad/Dialect/Emitter.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/MapVector.h"

namespace sgrad {

/// What fusion must know of a `linalg` op on buffers. At *depth*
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

/// By their `linalg` op, or by the `sgrad_rt.parallel` that it has become.
using RowNests = llvm::DenseMap<mlir::Operation *, RowNest>;

/// Nests that can run as one kernel, where the last of them is.
class RowGroup {
public:
  struct Use {
    unsigned depth;
    bool isWritten;
  };

  /// Takes `seed`, and those of `nests` after it that share its rows.
  RowGroup(const RowNests &nests, mlir::Operation *seed);

  const RowNest &getNest(mlir::Operation *member) const {
    return nests.find(member)->second;
  }
  /// Whether a reduction along the rows has found a neighbour.
  bool hasFusion() const { return members.size() > 1 && leastDepth; }

  llvm::SmallVector<mlir::Operation *> members;
  /// Of each buffer that a member touches.
  llvm::MapVector<mlir::Value, Use> uses;
  unsigned depth = UINT_MAX;

private:
  /// Adds `kernel` if it shares rows with the members, and needs no others.
  bool join(mlir::Operation *kernel);
  /// Whether the members may wait until after `op`.
  bool canPass(mlir::Operation *op) const;

  const RowNests &nests;
  /// That of the deepest reduction. With less, there would be too few rows.
  unsigned leastDepth = 0;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CODEGEN_ROWGROUP_H
