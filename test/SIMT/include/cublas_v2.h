//===- cublas_v2.h - Stands in for cuBLAS -----------------------*- C++ -*-===//

#ifndef SPARSEGRAD_SIMT_CUBLAS_V2_H
#define SPARSEGRAD_SIMT_CUBLAS_V2_H

#include "Memory.h"

#include "Tf32.h"

#include <algorithm>

// NOLINTBEGIN: the names are cuBLAS's.

enum cublasStatus_t { CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_INVALID_VALUE };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };
enum cublasMath_t { CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT };
enum cudaDataType { CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F };
enum cublasComputeType_t {
  CUBLAS_COMPUTE_32F,
  CUBLAS_COMPUTE_32F_FAST_TF32,
  CUBLAS_COMPUTE_64F
};

struct cublasContext {
  int device = 0;
  cudaStream_t stream = nullptr;
};
using cublasHandle_t = cublasContext *;

inline const char *cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_SUCCESS ? "success" : "an invalid value";
}

inline cublasStatus_t cublasCreate(cublasHandle_t *handle) {
  *handle = new cublasContext;
  cudaGetDevice(&(*handle)->device);
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasSetStream(cublasHandle_t handle,
                                      cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) {
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasSetWorkspace(cublasHandle_t, void *data, size_t) {
  // Host memory that passes for the GPU's is as aligned as its lender made it.
  bool isMisaligned = simt::isDeviceAddress(data) && uintptr_t(data) % 256;
  return isMisaligned ? CUBLAS_STATUS_INVALID_VALUE : CUBLAS_STATUS_SUCCESS;
}

namespace simt {
template <typename Fn>
void dispatchDataType(cudaDataType type, Fn fn) {
  switch (type) {
  case CUDA_R_16F:
    return fn(sgrad::runtime::Float16());
  case CUDA_R_16BF:
    return fn(sgrad::runtime::BFloat16());
  case CUDA_R_32F:
    return fn(float());
  case CUDA_R_64F:
    return fn(double());
  }
}
} // namespace simt

/// Column-major, and `c` is not read if beta is zero.
inline cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t opA, cublasOperation_t opB,
    int64_t m, int64_t n, int64_t k, const void *alphaAt, const void *a,
    cudaDataType typeA, int64_t lda, long long strideA, const void *b,
    cudaDataType typeB, int64_t ldb, long long strideB, const void *betaAt,
    void *c, cudaDataType typeC, int64_t ldc, long long strideC,
    int64_t batches, cublasComputeType_t compute, cublasGemmAlgo_t) {
  bool plainA = opA == CUBLAS_OP_N, plainB = opB == CUBLAS_OP_N;
  bool isDouble = compute == CUBLAS_COMPUTE_64F;
  int device = 0;
  cudaGetDevice(&device);
  if (device != handle->device || std::min({m, n, k, batches}) < 0 ||
      lda < std::max<int64_t>(1, plainA ? m : k) ||
      ldb < std::max<int64_t>(1, plainB ? k : n) ||
      ldc < std::max<int64_t>(1, m) || typeA != typeB ||
      isDouble != (typeA == CUDA_R_64F) ||
      (typeC != typeA && (isDouble || typeC != CUDA_R_32F)))
    return CUBLAS_STATUS_INVALID_VALUE;
  auto getScalar = [&](const void *at) {
    return isDouble ? *static_cast<const double *>(at)
                    : *static_cast<const float *>(at);
  };
  double alpha = getScalar(alphaAt), beta = getScalar(betaAt);
  auto multiply = [=](auto factor, auto result) {
    auto read = [&](const void *matrix, int64_t i) {
      double value = static_cast<const decltype(factor) *>(matrix)[i];
      return compute == CUBLAS_COMPUTE_32F_FAST_TF32
                 ? simt::roundToTf32(float(value))
                 : value;
    };
    for (int64_t batch = 0; batch < batches; ++batch)
      for (int64_t j = 0; j < n; ++j)
        for (int64_t i = 0; i < m; ++i) {
          double sum = 0;
          for (int64_t l = 0; l < k; ++l)
            sum +=
                read(a,
                     batch * strideA + (plainA ? l * lda + i : i * lda + l)) *
                read(b, batch * strideB + (plainB ? j * ldb + l : l * ldb + j));
          auto &out =
              static_cast<decltype(result) *>(c)[batch * strideC + j * ldc + i];
          out = alpha * sum + (beta == 0 ? 0 : beta * out);
        }
  };
  simt::enqueue(handle->stream, [=] {
    simt::dispatchDataType(typeA, [&](auto factor) {
      typeC == typeA ? multiply(factor, factor) : multiply(factor, float());
    });
  });
  return CUBLAS_STATUS_SUCCESS;
}

// NOLINTEND

#endif // SPARSEGRAD_SIMT_CUBLAS_V2_H
