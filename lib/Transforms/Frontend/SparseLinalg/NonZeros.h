//===- NonZeros.h - Where a body may not give zero --------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_NONZEROS_H
#define SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_NONZEROS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace sgrad {

/// Some of a list of sparse operands, with a bit for each.
using OperandSet = unsigned;

/// The search takes time exponential in their number.
constexpr size_t kMaxSparseOperands = 12;

/// The least sets of `sparse` values of `op`'s body that must all be stored for
/// `term` not to be zero: {a, b} and {c} for a * b + c. If one set is empty,
/// `term` may be non-zero anywhere. `total`, if there is one, counts as zero.
/// With `onlyAbsence`, a zero counts only if it comes from what is not stored.
llvm::SmallVector<OperandSet> findNonZeros(mlir::linalg::LinalgOp op,
                                           mlir::Value term,
                                           mlir::ValueRange sparse,
                                           mlir::Value total,
                                           bool onlyAbsence = false);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_NONZEROS_H
