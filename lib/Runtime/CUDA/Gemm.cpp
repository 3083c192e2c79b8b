//===- Gemm.cpp - Dense products by cuBLAS --------------------------------===//
//
// cuBLAS's default mode keeps full f32 precision and repeats bit for bit.
//
//===----------------------------------------------------------------------===//

#include "Gemm.h"
#include "CudaDevice.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

#include <cublas_v2.h>

namespace sgrad::runtime::cuda {

static void checkBlas(cublasStatus_t status, const char *action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("cuBLAS cannot ", action, ": ", cublasGetStatusString(status));
}

/// One handle serves all streams, since their work never overlaps.
static cublasHandle_t getHandle(const Stream::Turn &turn) {
  static cublasHandle_t handle = [] {
    cublasHandle_t created = nullptr;
    checkBlas(cublasCreate(&created), "start");
    return created;
  }();
  checkBlas(cublasSetStream(handle, turn.get()), "use the stream");
  return handle;
}

static auto getRoutine(float) { return cublasSgemmStridedBatched_64; }
static auto getRoutine(double) { return cublasDgemmStridedBatched_64; }

void runGemm(Stream &stream, const GemmShape &shape, const Buffer &lhs,
             const Buffer &rhs, const Buffer &result, bool accumulate) {
  Stream::Turn turn(stream);
  // In column-major terms, the result's transpose is rhs' times lhs'.
  auto run = [&](auto zero) {
    using T = decltype(zero);
    T alpha = 1, beta = accumulate ? 1 : 0;
    return getRoutine(zero)(
        getHandle(turn), shape.transposeRhs ? CUBLAS_OP_T : CUBLAS_OP_N,
        shape.transposeLhs ? CUBLAS_OP_T : CUBLAS_OP_N, shape.columns,
        shape.rows, shape.inner, &alpha, rhs.getData<T>(),
        shape.transposeRhs ? shape.inner : shape.columns,
        shape.inner * shape.columns, lhs.getData<T>(),
        shape.transposeLhs ? shape.rows : shape.inner, shape.rows * shape.inner,
        &beta, result.getData<T>(), shape.columns, shape.rows * shape.columns,
        shape.batches);
  };
  checkBlas(dispatchFloat(result.getElement(), run), "multiply");
}

static Buffer gemm(CudaDevice &device, const GemmArgs &args) {
  Stream &stream = device.getStream();
  const Buffer &lhs = args.lhs;
  int rank = lhs.getRank();
  GemmShape shape{lhs.getSize(args.transposeLhs ? -1 : -2),
                  lhs.getSize(args.transposeLhs ? -2 : -1),
                  args.rhs.getSize(args.transposeRhs ? -2 : -1),
                  args.transposeLhs,
                  args.transposeRhs,
                  lhs.getNumElements(0, rank - 2)};
  Shape resultShape = lhs.getShape();
  resultShape[rank - 2] = shape.rows;
  resultShape[rank - 1] = shape.columns;
  if (shape.inner == 0 || getNumElements(resultShape) == 0)
    return stream.allocateFilled(lhs.getElement(), resultShape);
  Buffer result = stream.allocate(lhs.getElement(), resultShape);
  runGemm(stream, shape, lhs, args.rhs, result);
  return result;
}

static const RegisterKernels<gemm> registration;

} // namespace sgrad::runtime::cuda
