//===- Gemm.h - Dense products on one thread --------------------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_RUNTIME_CPU_GEMM_H
#define SPARSEGRAD_LIB_RUNTIME_CPU_GEMM_H

#include <cstdint>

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

/// Sets or adds to `out` [m, n] the product of `lhs` [m, k] and `rhs` [k, n],
/// on the calling thread alone. `T` is float or double, and no size is zero.
template <typename T>
void serialGemm(int64_t m, int64_t n, int64_t k, MatrixRef<T> lhs,
                MatrixRef<T> rhs, T *out, int64_t outStride,
                bool accumulate = false);

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_LIB_RUNTIME_CPU_GEMM_H
