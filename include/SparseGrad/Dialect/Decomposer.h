//===- Decomposer.h - Replaces ops by their definitions ---------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_DECOMPOSER_H
#define SPARSEGRAD_DIALECT_DECOMPOSER_H

#include "SparseGrad/Dialect/Emitter.h"

namespace sgrad {

/// The emitter that an op's `decompose` builds with.
class Decomposer : public Emitter {
public:
  /// Replaces `op` by its size checks and its decomposition, which may itself
  /// hold decomposable ops. Those are appended to `created`, if that is given.
  static mlir::LogicalResult
  run(DecomposableOpInterface op, bool forAutodiff,
      llvm::SmallVectorImpl<DecomposableOpInterface> *created = nullptr);

  /// The sizes that the op's shape rule gave.
  Exprs getResultSizes(unsigned index = 0) const { return resultSizes[index]; }

  /// Whether the decomposition will be differentiated, and so must do without
  /// kernels that have no rule.
  bool isForAutodiff() const { return forAutodiff; }

private:
  Decomposer(mlir::Operation *op, bool forAutodiff)
      : Emitter(op), forAutodiff(forAutodiff) {}

  llvm::SmallVector<Sizes> resultSizes;
  bool forAutodiff;
};

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_DECOMPOSER_H
