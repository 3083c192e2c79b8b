//===- EqualSizes.h - Sizes that checks have shown equal --------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_ANALYSIS_EQUALSIZES_H
#define SPARSEGRAD_TRANSFORMS_ANALYSIS_EQUALSIZES_H

#include "SparseGrad/Dialect/Emitter.h"

#include "llvm/ADT/EquivalenceClasses.h"

namespace sgrad {

/// What the run-time checks so far say about dynamic sizes. An edge list's two
/// index tensors have sizes of their own, which only a check relates.
class EqualSizes {
public:
  /// Notes what `op` guarantees to the ops after it, if it is a check.
  void learnFrom(mlir::Operation *op);

  bool areEqual(Expr lhs, Expr rhs) const;
  bool areEqual(Exprs lhs, Exprs rhs) const;

  /// Whether a reshape between these sizes leaves each row a row.
  bool keepsRows(Exprs from, Exprs to) const;

private:
  /// A tensor and a dimension, or else a scalar and -1.
  using Key = std::pair<mlir::Value, int64_t>;
  static Key getKey(mlir::Value size);

  llvm::EquivalenceClasses<Key> classes;
};

/// Calls `visit` on each block of `function` that works on whole tensors, inner
/// ones first, with what is known on entering it.
void forEachBlock(
    mlir::Operation *function,
    llvm::function_ref<void(mlir::Block &, const EqualSizes &)> visit,
    const EqualSizes &outer = {});

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_ANALYSIS_EQUALSIZES_H
