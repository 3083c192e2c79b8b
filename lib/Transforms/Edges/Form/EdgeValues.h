//===- EdgeValues.h - Which tensors have a row per edge ---------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_EDGES_FORM_EDGEVALUES_H
#define SPARSEGRAD_TRANSFORMS_EDGES_FORM_EDGEVALUES_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace sgrad {

/// Whether the result of `op` has a row for each edge, given the tensors before
/// it that do.
bool givesRowPerEdge(mlir::Operation *op,
                     const llvm::DenseSet<mlir::Value> &perEdge);

/// Finds, in one block, the tensors that are computed row by row from gathered
/// rows, and decides which of them are never stored. Such a *recomputed* tensor
/// is evaluated again inside each kernel that reads it.
class EdgeValues {
public:
  explicit EdgeValues(mlir::Block &block);

  bool isPerEdge(mlir::Value tensor) const { return perEdge.contains(tensor); }
  /// The scatters that should reduce group by group.
  bool isSegmented(mlir::Operation *op) const { return segmented.contains(op); }
  bool isRecomputed(mlir::Value tensor) const;
  /// Whether all of `op`'s users recompute it, so that it will be dead.
  bool isAbsorbed(mlir::Operation *op) const { return recomputed.contains(op); }

  /// Says, for each tensor with a row per edge that is stored, why.
  void emitRemarks() const;

private:
  void chooseScatters();
  bool isCandidate(mlir::Operation *op) const;
  void chooseRecomputed();
  void limitRecomputation();
  /// Null if `use` can evaluate its operand, or else why it cannot.
  const char *findObstacle(mlir::OpOperand &use) const;

  mlir::Block &block;
  llvm::DenseSet<mlir::Value> perEdge;
  llvm::DenseSet<mlir::Operation *> segmented, recomputed;
  llvm::DenseMap<mlir::Operation *, const char *> reasons;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EDGES_FORM_EDGEVALUES_H
