//===- Rows.h - The rows of a tensor, and what they cost --------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_EDGES_ROWS_H
#define SPARSEGRAD_TRANSFORMS_EDGES_ROWS_H

#include "SparseGrad/Dialect/RowForm.h"

namespace sgrad {

/// The type of some rows of `tensor`.
mlir::RankedTensorType getRowsType(mlir::Value tensor);

/// The elements in a row, with a typical number for each dynamic size.
int64_t estimateWidth(mlir::Value tensor);
int64_t estimateRowBytes(mlir::Value tensor);
/// Whether storing a row of `tensor` for each edge takes notable memory.
bool isWide(mlir::Value tensor);
/// The operations that `op` does for one row, apart from loads and stores.
int64_t estimateRowWork(mlir::Operation *op, const RowForm &form);

/// Whether `op` makes a tensor of nothing, or of one number.
bool isBlank(mlir::Operation *op);
/// The operands of which `form` reads rows, but for blank ones.
Values getRowOperands(const RowForm &form);

/// Whether ops that gather by the lists `gathered`, and reduce by `reduced`,
/// work on the edges of a graph. An MLP on the rows of one lookup does not: its
/// gradient reduces by the same list, and it has no more rows than its batch.
bool areEnds(const llvm::DenseSet<mlir::Value> &gathered,
             const llvm::DenseSet<mlir::Value> &reduced);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EDGES_ROWS_H
