//===- RowForm.h - Ops that work row by row ---------------------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_ROWFORM_H
#define SPARSEGRAD_DIALECT_ROWFORM_H

#include "SparseGrad/Dialect/Emitter.h"

namespace sgrad {

/// How an op works on any run of rows by itself, where a row is one index of a
/// tensor's first dimension.
struct RowForm {
  bool readsRows(const mlir::OpOperand &operand) const {
    return llvm::is_contained(operands, &operand);
  }

  /// The operands of which it needs only those rows.
  llvm::SmallVector<mlir::OpOperand *, 4> operands;
  /// Set if it gives no rows, but a value to combine with that of other runs.
  std::optional<Combiner> combiner = std::nullopt;
  /// Of a `linalg.generic`, the loop over the rows.
  unsigned loop = 0;
};

/// This trusts a reshape or a slice to leave the number of rows as it is, and a
/// reduction over the rows to start from its neutral element.
std::optional<RowForm> getRowForm(mlir::Operation *op);

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_ROWFORM_H
