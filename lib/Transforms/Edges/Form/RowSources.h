//===- RowSources.h - Whether to load rows or compute them ------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_EDGES_FORM_ROWSOURCES_H
#define SPARSEGRAD_TRANSFORMS_EDGES_FORM_ROWSOURCES_H

#include "Clusters.h"

#include "llvm/ADT/SetVector.h"

namespace sgrad {

/// Whether reading through `op` costs no more than reading its result.
bool costsNothing(mlir::Operation *op);
/// Whether `use` is as an input that an edge program can do without.
bool isOptionalInput(mlir::OpOperand &use);

/// Chooses, for the tensors that one group needs of earlier ones, between
/// loading them and computing them again. The estimate counts arithmetic and
/// the bytes that are written and read.
class RowSources {
public:
  RowSources(const Clusters &clusters,
             llvm::ArrayRef<mlir::Operation *> members);

  bool isComputed(mlir::Value tensor) const {
    return computed.contains(tensor.getDefiningOp());
  }
  /// The tensors that are loaded only if there was memory to store them.
  llvm::ArrayRef<mlir::Value> getOptional() const { return optional; }
  /// Whether `tensor` is computed on the way to those, if there was not.
  bool isInFallback(mlir::Value tensor) const {
    return fallback.contains(tensor.getDefiningOp());
  }

private:
  Values getOperands(mlir::Operation *op) const;
  bool canCompute(mlir::Value tensor) const;
  bool isRequired(mlir::Value tensor) const;
  int64_t priceLoading(mlir::Value tensor) const;
  int64_t priceComputing(mlir::Value tensor, size_t depth);
  void obtain(mlir::Value tensor);
  void chooseOptional();
  bool tryFallback(llvm::ArrayRef<mlir::Value> tensors, int firstCluster);

  const Clusters &clusters;
  llvm::DenseSet<mlir::Operation *> computed, fallback;
  llvm::SetVector<mlir::Value> loaded;
  /// What the fallback starts from.
  llvm::DenseSet<mlir::Value> required;
  Values optional;
  llvm::DenseMap<mlir::Value, int64_t> prices;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EDGES_FORM_ROWSOURCES_H
