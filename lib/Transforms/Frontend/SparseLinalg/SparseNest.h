//===- SparseNest.h - One result of a sparse linalg op ----------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_SPARSENEST_H
#define SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_SPARSENEST_H

#include "NonZeros.h"
#include "Semirings.h"

#include "SparseGrad/Dialect/Accumulation.h"

namespace sgrad {

/// A result of a `linalg` op that only iterations at stored entries can change.
struct SparseNest {
  mlir::linalg::LinalgOp op;
  unsigned index;
  /// Absent if the body overwrites each element once.
  std::optional<Accumulation> accumulation;
  /// The sparse operands that the body reads.
  llvm::SmallVector<mlir::OpOperand *> sparse;
  /// The sets of those whose common entries are visited. Only with a `presence`
  /// can one be empty, and then all iterations are.
  llvm::SmallVector<OperandSet> clauses;
  /// In a body that had semiring ops, the i1 that says if an iteration counts.
  mlir::Value presence = {};
  /// If set, it combines the terms, and there is no `accumulation`.
  mlir::sparse_tensor::ReduceOp fold = {};

  bool reads(mlir::OpOperand *operand) const;
  /// Whether the body reads its output only to combine it with a term.
  bool isReduction() const { return accumulation || fold; }

  /// What the body gives the result, or combines it with.
  mlir::Value getTerm() const;
  mlir::OpOperand *getInit() const;

  /// Builds the result as a `type`, whose layout need not be the op's. Only a
  /// sum into a sparse or a zero output, or no accumulation, can be sparse.
  mlir::Value build(Emitter &b, mlir::RankedTensorType type) const;
};

/// Whether `value` is zero, is filled with zeros, or is a sparse tensor without
/// entries.
bool isKnownZero(mlir::Value value);
/// A sparse tensor without entries.
mlir::Value buildEmptySparse(Emitter &b, Exprs sizes, mlir::Type type);
/// `dense` as a `type`, which if it is sparse stores every element.
mlir::Value storeAll(Emitter &b, mlir::Value dense, mlir::Type type);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_SPARSENEST_H
