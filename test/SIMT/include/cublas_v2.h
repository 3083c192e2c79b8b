//===- cublas_v2.h - Stands in for cuBLAS -----------------------*- C++ -*-===//

#ifndef SPARSEGRAD_SIMT_CUBLAS_V2_H
#define SPARSEGRAD_SIMT_CUBLAS_V2_H

#include <algorithm>
#include <cuda_runtime.h>

// NOLINTBEGIN: the names are cuBLAS's.

enum cublasStatus_t { CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_INVALID_VALUE };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };

struct cublasContext {
  cudaStream_t stream = nullptr;
};
using cublasHandle_t = cublasContext *;

inline const char *cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_SUCCESS ? "success" : "an invalid value";
}

inline cublasStatus_t cublasCreate(cublasHandle_t *handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasSetStream(cublasHandle_t handle,
                                      cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

namespace simt {
/// Column-major, and `c` is not read if beta is zero.
template <typename T>
cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t opA,
                    cublasOperation_t opB, int64_t m, int64_t n, int64_t k,
                    const T *alpha, const T *a, int64_t lda, long long strideA,
                    const T *b, int64_t ldb, long long strideB, const T *beta,
                    T *c, int64_t ldc, long long strideC, int64_t batches) {
  bool plainA = opA == CUBLAS_OP_N, plainB = opB == CUBLAS_OP_N;
  if (std::min({m, n, k, batches}) < 0 ||
      lda < std::max<int64_t>(1, plainA ? m : k) ||
      ldb < std::max<int64_t>(1, plainB ? k : n) ||
      ldc < std::max<int64_t>(1, m))
    return CUBLAS_STATUS_INVALID_VALUE;
  enqueue(handle->stream, [=, alpha = *alpha, beta = *beta] {
    for (int64_t batch = 0; batch < batches; ++batch)
      for (int64_t j = 0; j < n; ++j)
        for (int64_t i = 0; i < m; ++i) {
          double sum = 0;
          for (int64_t l = 0; l < k; ++l)
            sum += a[batch * strideA + (plainA ? l * lda + i : i * lda + l)] *
                   b[batch * strideB + (plainB ? j * ldb + l : l * ldb + j)];
          T &out = c[batch * strideC + j * ldc + i];
          out = T(alpha * sum + (beta == 0 ? 0 : beta * out));
        }
  });
  return CUBLAS_STATUS_SUCCESS;
}
} // namespace simt

constexpr auto cublasSgemmStridedBatched_64 = simt::gemm<float>;
constexpr auto cublasDgemmStridedBatched_64 = simt::gemm<double>;

// NOLINTEND

#endif // SPARSEGRAD_SIMT_CUBLAS_V2_H
