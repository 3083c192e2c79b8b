//===- LoopNest.h - The loops of a linalg op --------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_CODEGEN_LOOPNEST_H
#define SPARSEGRAD_TRANSFORMS_CODEGEN_LOOPNEST_H

#include "SparseGrad/Dialect/Emitter.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace sgrad {

/// Which loops of a `linalg` op on buffers are parallel, and which run over one
/// stretch of memory and so are merged. This is the same for every target.
struct LoopNest {
  /// The op's loop `dim`, and any from `first` on that were merged into it.
  struct Loop {
    unsigned first, dim;
    Expr size;
  };

  /// Builds the loops' sizes with `b`, and leaves `op` as it is.
  LoopNest(Emitter &b, mlir::linalg::LinalgOp op);

  static Sizes getSizes(llvm::ArrayRef<Loop> loops);
  /// The index of each of the op's own loops, at a point of these.
  Sizes getIndices(Exprs outer, Exprs inner) const;
  /// Whether the op reads or writes the elements of `operand`.
  bool isAccessed(mlir::OpOperand *operand) const;
  /// Whether two loops are one run of memory in `operand`, if it has either.
  bool isOneRun(mlir::OpOperand *operand, unsigned outer, unsigned inner) const;

  mutable mlir::linalg::LinalgOp op;
  llvm::SmallVector<Loop> parallel, reduced;
  /// Whether the reduced loops also index an output, so that it stays in
  /// memory.
  bool isIrregular = false;

private:
  bool canMerge(unsigned outer, unsigned inner) const;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CODEGEN_LOOPNEST_H
