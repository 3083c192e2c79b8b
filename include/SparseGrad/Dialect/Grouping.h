//===- Grouping.h - The positions of a list, by index -----------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_GROUPING_H
#define SPARSEGRAD_DIALECT_GROUPING_H

#include "SparseGrad/Dialect/Emitter.h"

namespace sgrad {

/// A stable sort of a list of indices by value; see `sgrad_rt.group`. A *slot*
/// is a place in the sorted list, and a *position* one in the original.
class Grouping {
public:
  Grouping(Emitter &b, mlir::Value indices, Expr size);
  /// From the results of a sort that has been built.
  Grouping(mlir::Value indices, mlir::Value order, mlir::Value offsets)
      : indices(indices), order(order), offsets(offsets) {}

  /// Whether `indices` are a pattern's first coordinates, which need no sort.
  static bool isSorted(mlir::Value indices);

  // For use inside a formula. Each gives 0 unless `guard` holds.

  /// The first slot of the group `index`, which may be the number of groups.
  Expr getBegin(Emitter &b, Expr index, Expr guard = true) const;
  Expr getPosition(Emitter &b, Expr slot, Expr guard = true) const;
  Expr getIndex(Emitter &b, Expr slot, Expr guard = true) const;

  /// `list`, which has a slice for each position, with one for each slot.
  mlir::Value sort(Emitter &b, mlir::Value list) const;
  /// For each position, its slot. The indices must not be `isSorted`.
  mlir::Value getSlots(Emitter &b) const;

private:
  /// `order` is null if the indices are sorted.
  mlir::Value indices, order, offsets;
};

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_GROUPING_H
