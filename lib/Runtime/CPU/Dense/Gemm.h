//===- Gemm.h - Dense products on one thread --------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_DENSE_GEMM_H
#define SPARSEGRAD_RUNTIME_CPU_DENSE_GEMM_H

#include "CPU/Device/Lookahead.h"

#include <cstdint>
#include <tuple>

namespace sgrad::runtime::cpu {

/// A row-major matrix whose stored rows lie `stride` elements apart.
template <typename T>
struct MatrixRef {
  const T *data;
  int64_t stride;
  /// Whether the product reads the transpose of what is stored.
  bool transposed = false;

  /// The part from `row` and `column` on, as the product reads them.
  MatrixRef from(int64_t row, int64_t column) const {
    return {data + (transposed ? column * stride + row : row * stride + column),
            stride, transposed};
  }
};

/// The elements of a packed matrix [k, n]. Its rows are whole vectors.
inline int64_t getPackedSize(int64_t k, int64_t n) {
  return k * ((n + 15) / 16 * 16);
}

/// Products of `lhs` [m, k] and `rhs` [k, n] on the calling thread alone. No
/// size is zero, and `lookahead` may be null.
template <typename T>
struct SerialProducts {
  void (*multiply)(int64_t m, int64_t n, int64_t k, MatrixRef<T> lhs,
                   MatrixRef<T> rhs, T *out, int64_t outStride,
                   Lookahead *lookahead);
  /// Copies `rhs` in the order in which `multiplyPacked` reads it.
  void (*pack)(int64_t n, int64_t k, MatrixRef<T> rhs, T *packed);
  void (*multiplyPacked)(int64_t m, int64_t n, int64_t k, MatrixRef<T> lhs,
                         const T *packed, T *out, Lookahead *lookahead);
};

struct SerialKernels {
  std::tuple<SerialProducts<float>, SerialProducts<double>> plain;
  /// For the results of `pairFactor`, with n above 1. Null unless the processor
  /// multiplies such pairs.
  const SerialProducts<float> *pairs;
};

/// Those for this processor's instruction set.
const SerialKernels &chooseSerialKernels();

template <typename T>
const SerialProducts<T> &getSerialProducts() {
  return std::get<SerialProducts<T>>(chooseSerialKernels().plain);
}

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_DENSE_GEMM_H
