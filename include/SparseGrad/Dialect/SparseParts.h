//===- SparseParts.h - A sparse tensor taken apart --------------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_SPARSEPARTS_H
#define SPARSEGRAD_DIALECT_SPARSEPARTS_H

#include "SparseGrad/Dialect/Emitter.h"

namespace sgrad {

/// The pattern and the values of a sparse tensor, for decompositions to work
/// on.
struct SparseParts {
  mlir::Value pattern, values;
  /// The number of sparse dimensions.
  unsigned rank;
  /// Whether the pattern is that of the transpose, as in CSC.
  bool columnMajor = false;

  static SparseParts of(Emitter &b, mlir::Value sparse);
  /// From i64 [n] coordinates for each sparse dimension, summing duplicates.
  static SparseParts fromCoordinates(Emitter &b, mlir::ValueRange coordinates,
                                     mlir::Value values, Exprs sizes);

  /// Changes the storage order if `type` has the other one.
  mlir::Value assemble(Emitter &b, mlir::Type type) const;

  SparseParts withValues(mlir::Value other) const {
    return {pattern, other, rank, columnMajor};
  }
  SparseParts inOrder(Emitter &b, bool wantColumnMajor) const;
  SparseParts inRowOrder(Emitter &b) const { return inOrder(b, false); }
  /// Level i of the result is level `order[i]` of this.
  SparseParts permuteLevels(Emitter &b, llvm::ArrayRef<int64_t> order) const;
  /// The entries whose i1 in `keep` is true.
  SparseParts filter(Emitter &b, mlir::Value keep) const;

  Expr getNumEntries(Emitter &b) const;
  /// i64 [n], along one dimension or along each.
  mlir::Value getCoordinates(Emitter &b, unsigned dim) const;
  Values getCoordinates(Emitter &b) const;
  /// i64 [n]: each entry's row-major position within `dims`, of a tensor whose
  /// dimensions have `sizes`.
  mlir::Value getPositions(Emitter &b, llvm::ArrayRef<int64_t> dims,
                           Exprs sizes) const;

  /// The values of another sparse tensor at these entries.
  mlir::Value read(Emitter &b, const SparseParts &other) const;
  /// See `sgrad.sample`; the broadcast has `fullRank` dimensions.
  mlir::Value sample(Emitter &b, mlir::Value dense,
                     llvm::ArrayRef<int64_t> dims, int64_t fullRank) const;
  /// `sample` with NumPy's broadcasting.
  mlir::Value sample(Emitter &b, mlir::Value dense) const;
};

/// A pattern, and the entry of it that each listed coordinate became.
std::pair<mlir::Value, mlir::Value>
buildPattern(Emitter &b, mlir::ValueRange coordinates, Exprs sizes);

/// i64 [S, n] from S rows.
mlir::Value stackCoordinates(Emitter &b, mlir::ValueRange rows);

/// How many of `indices` equal each of [0, size), but at least 1.
mlir::Value countPerIndex(Emitter &b, mlir::Value indices, Expr size,
                          mlir::Type element);

mlir::RankedTensorType getIndexListType(Emitter &b);

/// Builds a result of `type` from what `operands` store. They are all dense, or
/// all sparse and read at the first one's pattern.
mlir::Value transformStored(Emitter &b, mlir::Type type,
                            mlir::ValueRange operands,
                            llvm::function_ref<mlir::Value(Values)> transform);
/// `transformStored`, one element at a time.
mlir::Value mapStored(Emitter &b, mlir::Type type, mlir::ValueRange operands,
                      llvm::function_ref<Expr(Exprs)> formula);

/// The earliest value known to have `sparse`'s pattern and storage order.
mlir::Value getPatternSource(mlir::Value sparse);

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_SPARSEPARTS_H
