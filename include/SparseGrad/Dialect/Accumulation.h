//===- Accumulation.h - How a structured op updates an output ---*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_ACCUMULATION_H
#define SPARSEGRAD_DIALECT_ACCUMULATION_H

#include "SparseGrad/Dialect/LinalgUtils.h"

namespace sgrad {

/// An output that each iteration combines with a term, which depends on no
/// output. Integers can only be summed, and the sum of i1 is their `or`.
struct Accumulation {
  /// Which of the terms that equal an extremum it comes from.
  enum class Tie { All, First, Last };

  static std::optional<Accumulation> match(mlir::linalg::LinalgOp op,
                                           unsigned index);

  Combiner combiner;
  /// Null for a sum, whose term is what the body yields if the output is zero.
  mlir::Value term = {};
  Tie tie = Tie::All;
};

/// The values in a `linalg` body that depend on `sources`, and those too.
llvm::DenseSet<mlir::Value> findDependents(mlir::ValueRange sources);

/// Whether each subscript of `operand` is a loop of its own, or the one index
/// of a dimension of size 1.
bool hasPlainSubscripts(mlir::linalg::LinalgOp op, mlir::OpOperand *operand);

/// The loops that no result of `map` depends on.
llvm::SmallVector<unsigned> getUnusedLoops(mlir::AffineMap map);

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_ACCUMULATION_H
