//===- Polynomial.h - What `sgrad_rt.polynomial` asks for -------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_POLYNOMIAL_H
#define SPARSEGRAD_RUNTIME_POLYNOMIAL_H

#include "SparseGrad/Runtime/Kernel.h"

namespace sgrad::runtime {

/// The kernel behind `sgrad_rt.polynomial`, which fills the results.
struct EvaluatePolynomialArgs {
  static constexpr const char *kName = "polynomial";
  using Result = void;

  struct Run {
    int64_t matrix, first, step, count;
  };

  /// The operands, and then the results.
  std::vector<Buffer> matrices;
  size_t numOperands;
  const Run *runs;
  const int64_t *terms;
  const double *coefficients;
  int64_t numTerms, degree;
};

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_POLYNOMIAL_H
