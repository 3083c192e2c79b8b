//===- Clusters.h - Ops that can share a tile of rows -----------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_EDGES_FORM_CLUSTERS_H
#define SPARSEGRAD_TRANSFORMS_EDGES_FORM_CLUSTERS_H

#include "Analysis/EqualSizes.h"
#include "Batches.h"

#include "SparseGrad/Dialect/RowForm.h"

namespace sgrad {

/// Finds the ops of a block that can run together, a tile of rows at a time,
/// around its matrix products.
///
/// An op's *level* counts the times that all rows must have been computed
/// before it can run: for a gather from them, a reduction over them, or a
/// kernel. Ops of one level that share rows form a cluster, so no cluster waits
/// for itself.
class Clusters {
public:
  Clusters(mlir::Block &block, EqualSizes sizes);

  /// Those that are worth tiles. None needs a later one.
  llvm::ArrayRef<Batch> get() const { return tiled; }
  /// The position in `get` of the cluster that has `op`, or -1.
  int getNumber(mlir::Operation *op) const { return nodes.lookup(op).cluster; }

  /// Null unless `op` can be in a tile.
  const RowForm *getForm(mlir::Operation *op) const;
  /// Whether the user can take a few of the operand's rows at a time.
  bool readsRows(mlir::OpOperand &use) const;
  /// Whether the rows of `op` are a graph's edges, of which there may be too
  /// many to store a wide tensor.
  bool isOnEdges(mlir::Operation *op) const {
    return nodes.lookup(op).isOnEdges;
  }
  /// Whether `op` is a formula of tensors that are stored anyway, or of other
  /// such formulas. Any kernel can then compute it an element at a time.
  bool isPlainFormula(mlir::Operation *op) const;

private:
  struct Node {
    std::optional<RowForm> form;
    int level = 0, cluster = -1;
    bool isOnEdges = false;
    /// Whether it is wide, follows from a product or a concatenation on the
    /// edges, and has no user that needs it whole.
    bool needsTile = false;
  };

  void findEdges();
  void assignLevels();
  void markNeededTiles();
  llvm::SmallVector<Batch> connect();
  bool isNorm(const Batch &cluster) const;
  bool isWorthTiles(const Batch &cluster) const;
  bool readsTile(mlir::Operation *op) const;

  mlir::Block &block;
  llvm::DenseMap<mlir::Operation *, Node> nodes;
  llvm::SmallVector<Batch> tiled;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EDGES_FORM_CLUSTERS_H
