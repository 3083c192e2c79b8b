//===- Keys.h - A pattern as sorted positions -------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_EXPORT_KEYS_H
#define SPARSEGRAD_TRANSFORMS_EXPORT_KEYS_H

#include "Loops.h"

namespace sgrad {

/// The parts of a pattern: the row-major position of each entry, in order, and
/// the size of each level. Its type does not tell how many levels it has.
struct Keys {
  /// Takes them from the front of `operands`.
  static Keys consume(mlir::ValueRange &operands);

  Expr count(Emitter &b) const { return b.getSize(keys, 0); }
  /// A negative `level` counts from the end.
  Expr getSize(Emitter &b, int64_t level) const;
  /// The product of the sizes after `level`.
  Expr getStride(Emitter &b, int64_t level) const;
  /// The entry at `key`, or -1.
  Expr find(Emitter &b, Expr key) const;

  mlir::Value keys, sizes;
};

/// Item i of some list owns a range of entries. This lists those ranges, one
/// after another.
struct Ranges {
  /// `bound` gives the first key of item i's range, or with `true` the first
  /// key after it.
  static Ranges find(Emitter &b, const Keys &pattern, Expr numItems,
                     llvm::function_ref<Expr(Expr, bool)> bound);

  mlir::Value items, entries;
};

/// The pairs of entries in a product of [B, N, K] and [B, K, M].
struct ProductTerms {
  ProductTerms(Emitter &b, const Keys &lhs, const Keys &rhs);

  Ranges pairs;
  /// Where in the product each pair belongs.
  mlir::Value keys;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EXPORT_KEYS_H
