//===- Gemm.cpp - Dense products by cuBLAS --------------------------------===//

#include "Gemm.h"
#include "CUDA/Device/CudaDevice.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

#include <cublas_v2.h>

namespace sgrad::runtime::cuda {

static void checkBlas(cublasStatus_t status, const char *action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("cuBLAS cannot ", action, ": ", cublasGetStatusString(status));
}

/// One handle serves all streams of a GPU, since their work never overlaps.
static cublasHandle_t getHandle(const Stream &stream) {
  return stream.gpu.extras->memoize<cublasHandle_t>({}, [&] {
    stream.refuseCapture("start cuBLAS");
    cublasHandle_t handle = nullptr;
    checkBlas(cublasCreate(&handle), "start");
    checkBlas(cublasSetMathMode(
                  handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
              "keep its sums in f32");
    return handle;
  });
}

static cudaDataType getDataType(const Buffer &buffer) {
  SgradElement element = buffer.getElement();
  return element == SGRAD_F16    ? CUDA_R_16F
         : element == SGRAD_BF16 ? CUDA_R_16BF
         : element == SGRAD_F32  ? CUDA_R_32F
                                 : CUDA_R_64F;
}

static cublasComputeType_t getComputeType(const Stream &stream,
                                          SgradElement element) {
  return element == SGRAD_F64 ? CUBLAS_COMPUTE_64F
         : element == SGRAD_F32 && stream.allowsTf32
             ? CUBLAS_COMPUTE_32F_FAST_TF32
             : CUBLAS_COMPUTE_32F;
}

void runGemm(Stream &stream, const GemmShape &shape, const Buffer &lhs,
             const Buffer &rhs, const Buffer &result, bool accumulate) {
  // What cuBLAS recommends for Hopper and later.
  constexpr int64_t kWorkspaceBytes = 32 << 20;
  Stream::Turn turn(stream);
  cublasHandle_t handle = getHandle(stream);
  checkBlas(cublasSetStream(handle, turn.get()), "use the stream");
  // With a workspace of its own choosing, its bits depend on the other streams.
  Buffer workspace = stream.allocate(
      SGRAD_I8,
      {std::min(kWorkspaceBytes, stream.getScratchBytes() / 256 * 256)});
  checkBlas(
      cublasSetWorkspace(handle, workspace.getData(), workspace.getBytes()),
      "use a workspace");
  // In column-major terms, the result's transpose is rhs' times lhs'.
  auto run = [&](auto zero) {
    Accumulator<decltype(zero)> alpha = 1, beta = accumulate ? 1 : 0;
    return cublasGemmStridedBatchedEx_64(
        handle, shape.transposeRhs ? CUBLAS_OP_T : CUBLAS_OP_N,
        shape.transposeLhs ? CUBLAS_OP_T : CUBLAS_OP_N, shape.columns,
        shape.rows, shape.inner, &alpha, rhs.getData(), getDataType(rhs),
        shape.transposeRhs ? shape.inner : shape.columns,
        shape.inner * shape.columns, lhs.getData(), getDataType(lhs),
        shape.transposeLhs ? shape.rows : shape.inner, shape.rows * shape.inner,
        &beta, result.getData(), getDataType(result), shape.columns,
        shape.rows * shape.columns, shape.batches,
        getComputeType(stream, lhs.getElement()), CUBLAS_GEMM_DEFAULT);
  };
  checkBlas(dispatchAnyFloat(lhs.getElement(), run), "multiply");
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
  SgradElement element = getProductElement(lhs, args.widens);
  if (shape.inner == 0 || getNumElements(resultShape) == 0)
    return stream.allocateFilled(element, resultShape);
  Buffer result = stream.allocate(element, resultShape);
  runGemm(stream, shape, lhs, args.rhs, result);
  return result;
}

static const RegisterKernels<gemm> registration;

} // namespace sgrad::runtime::cuda
