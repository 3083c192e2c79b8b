//===- Formulas.h - Tensors as formulas of their indices --------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FORMULAS_H
#define SPARSEGRAD_TRANSFORMS_FORMULAS_H

#include "SparseGrad/Dialect/Emitter.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace sgrad {

/// `op`, if it computes each element of one result by itself, in order.
mlir::linalg::GenericOp asFormula(mlir::Operation *op);

/// Whether `op` copies rows, and not single numbers, that a list picks.
bool isRowGather(mlir::Operation *op);

/// Row i of a gather is row `list[i]` of `table`; see `sgrad_rt.take`.
struct Gather {
  mlir::Value table, list;
  bool isGuarded;

  /// Also of single numbers. The rows may be only the start of the table's.
  static std::optional<Gather> match(mlir::Operation *op);
  mlir::Value build(Emitter &b) const;
};

/// Whether `op` only renumbers the elements of its first operand.
bool isReindexing(mlir::Operation *op);

/// Builds what `op` yields in the iteration `indices`, where `read` gives its
/// inputs' elements. `mapping` holds the output's argument, if that is used.
Expr buildIteration(Emitter &b, mlir::linalg::GenericOp op, Exprs indices,
                    llvm::function_ref<Expr(mlir::Value, Exprs)> read,
                    mlir::IRMapping mapping = {});

/// The gradient of a sum that keeps its dimensions is a sum of one term. This
/// replaces such a reduction by a formula.
void dropUnitReduction(mlir::linalg::GenericOp generic);

/// Replaces `op` by its input if it only copies that.
void eraseIfCopy(mlir::linalg::GenericOp op);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FORMULAS_H
