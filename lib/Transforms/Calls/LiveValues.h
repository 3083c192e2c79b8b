//===- LiveValues.h - What a backward function saves ------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_CALLS_LIVEVALUES_H
#define SPARSEGRAD_TRANSFORMS_CALLS_LIVEVALUES_H

#include "SparseGrad/Dialect/Emitter.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

namespace sgrad {

/// What the ops after a `suspend` need of those before it. Whatever they need
/// and is not listed here, they compute again. If `recomputes`, that includes
/// each tensor that is a cheap function of others that are saved in any case.
///
/// It leaves unused ops in the function.
class LiveValues {
public:
  LiveValues(rt::SuspendOp suspend, mlir::ValueRange arguments,
             bool recomputes);

  /// Clones `op`, after the forward ops that give what `mapping` lacks. So
  /// those hold no memory before they are needed.
  void cloneWithSources(mlir::OpBuilder &b, mlir::Operation *op,
                        mlir::IRMapping &mapping) const;

  /// Tensors and scalars, and what must cross in a box.
  Values saved, handles;

private:
  /// For each tensor, an op that gives it alone.
  using Recipes = llvm::MapVector<mlir::Value, mlir::Operation *>;

  bool findRecipes(mlir::Value tensor, int64_t &budget, Recipes &found) const;
  bool recompute(mlir::Value tensor);

  llvm::DenseSet<mlir::Value> needed;
  /// The tensors that the backward ops read, themselves or through a view.
  llvm::DenseSet<mlir::Value> held;
  /// Those from which others are computed again. They are saved, so that no
  /// chain of layers is repeated.
  llvm::DenseSet<mlir::Value> pinned;
  Recipes recipes;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CALLS_LIVEVALUES_H
