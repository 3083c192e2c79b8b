//===- Polynomial.h - The table of `sgrad.polynomial` -----------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_POLYNOMIAL_H
#define SPARSEGRAD_DIALECT_POLYNOMIAL_H

#include "mlir/IR/Operation.h"

#include <map>

namespace sgrad {

/// The columns `first + c * step` of one matrix, for each channel c below
/// `count`. The operands are numbered first, and then the results.
struct ColumnRun {
  int64_t matrix, first, step, count;

  bool operator<(const ColumnRun &other) const {
    // The kernel takes a term's repeated columns before its vectors.
    return std::tie(step, matrix, first, count) <
           std::tie(other.step, other.matrix, other.first, other.count);
  }
};

/// The terms of an `sgrad.polynomial` or an `sgrad_rt.polynomial`, in order and
/// with like ones added up.
class Polynomial {
public:
  using Factors = std::vector<ColumnRun>;
  using Sum = std::map<Factors, double>;

  Polynomial() = default;
  explicit Polynomial(mlir::Operation *op);

  void add(ColumnRun result, Factors factors, double coefficient);

  /// The attributes of those two ops, apart from `widths`.
  struct Table {
    llvm::SmallVector<int64_t> runs, terms;
    llvm::SmallVector<double> coefficients;
    int64_t degree = 0;
  };
  Table tabulate() const;

  /// For one row.
  int64_t countMultiplications() const;

  /// What is added to each run of a result.
  std::map<ColumnRun, Sum> sums;
};

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_POLYNOMIAL_H
