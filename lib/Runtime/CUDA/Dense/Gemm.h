//===- Gemm.h - Dense products by cuBLAS ------------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_DENSE_GEMM_H
#define SPARSEGRAD_RUNTIME_CUDA_DENSE_GEMM_H

#include "CUDA/Device/Stream.h"

namespace sgrad::runtime::cuda {

/// [rows, inner] times [inner, columns], on contiguous row-major matrices. No
/// size is zero.
struct GemmShape {
  int64_t rows, inner, columns;
  bool transposeLhs = false, transposeRhs = false;
  int64_t batches = 1;
};

/// With `accumulate`, adds the product to `result`.
void runGemm(Stream &stream, const GemmShape &shape, const Buffer &lhs,
             const Buffer &rhs, const Buffer &result, bool accumulate = false);

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_DENSE_GEMM_H
