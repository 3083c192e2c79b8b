//===- Cusparse.cpp - The peer's products, ready to repeat ----------------===//

#include "Cusparse.h"

using namespace sgrad::runtime;

namespace sgrad::bench {
namespace {

constexpr float kOne = 1, kZero = 0;
constexpr auto kPlain = CUSPARSE_OPERATION_NON_TRANSPOSE;

void check(cusparseStatus_t status) {
  if (status != CUSPARSE_STATUS_SUCCESS)
    fail("cuSPARSE failed: ", cusparseGetErrorString(status));
}

std::shared_ptr<cusparseSpMatDescr> describe(const Matrix &a, bool coo) {
  cusparseSpMatDescr_t result = nullptr;
  int64_t size = a.getSize(), entries = a.values.getSize(0);
  check(coo ? cusparseCreateCoo(&result, size, size, entries, a.rows.getData(),
                                a.columns.getData(), a.values.getData(),
                                CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO,
                                CUDA_R_32F)
            : cusparseCreateCsr(
                  &result, size, size, entries, a.offsets.getData(),
                  a.columns.getData(), a.values.getData(), CUSPARSE_INDEX_32I,
                  CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F));
  return {result, cusparseDestroySpMat};
}

std::shared_ptr<cusparseDnMatDescr> describe(const Buffer &x) {
  cusparseDnMatDescr_t result = nullptr;
  check(cusparseCreateDnMat(&result, x.getSize(0), x.getSize(1), x.getSize(1),
                            x.getData(), CUDA_R_32F, CUSPARSE_ORDER_ROW));
  return {result, cusparseDestroyDnMat};
}

} // namespace

Cusparse::Cusparse(Device &device) : device(device) {
  cusparseHandle_t created = nullptr;
  check(cusparseCreate(&created));
  handle = {created, cusparseDestroy};
  check(cusparseSetStream(
      created, static_cast<cudaStream_t>(device.getOptions().stream)));
}

std::vector<Algorithm> Cusparse::prepareSpmm(const Matrix &a, const Buffer &x,
                                             const Buffer &y) {
  const std::pair<std::string, cusparseSpMMAlg_t> choices[] = {
      {"CSR_ALG1", CUSPARSE_SPMM_CSR_ALG1},
      {"CSR_ALG2", CUSPARSE_SPMM_CSR_ALG2},
      {"CSR_ALG3", CUSPARSE_SPMM_CSR_ALG3},
      {"COO_ALG1", CUSPARSE_SPMM_COO_ALG1},
      {"COO_ALG2", CUSPARSE_SPMM_COO_ALG2},
      {"COO_ALG3", CUSPARSE_SPMM_COO_ALG3},
      {"COO_ALG4", CUSPARSE_SPMM_COO_ALG4}};
  std::vector<Algorithm> algorithms;
  for (const auto &[name, choice] : choices) {
    bool coo = name.rfind("COO", 0) == 0;
    auto call = [handle = handle, choice = choice, sparse = describe(a, coo),
                 in = describe(x), out = describe(y)](auto step, auto *last) {
      return step(handle.get(), kPlain, kPlain, &kOne, sparse.get(), in.get(),
                  &kZero, out.get(), CUDA_R_32F, choice, last);
    };
    size_t bytes = 0;
    cusparseStatus_t status = call(cusparseSpMM_bufferSize, &bytes);
    Buffer workspace = device.allocate(SGRAD_I8, {int64_t(bytes) + 1});
    if (status == CUSPARSE_STATUS_SUCCESS && !coo)
      status = call(cusparseSpMM_preprocess, workspace.getData());
    if (status == CUSPARSE_STATUS_SUCCESS)
      status = call(cusparseSpMM, workspace.getData());
    if (status == CUSPARSE_STATUS_NOT_SUPPORTED)
      continue;
    check(status);
    algorithms.push_back(
        {name, [=] { check(call(cusparseSpMM, workspace.getData())); }});
  }
  return algorithms;
}

Algorithm Cusparse::prepareSddmm(const Matrix &mask, const Buffer &x,
                                 const Buffer &y) {
  auto call = [handle = handle, sparse = describe(mask, /*coo=*/false),
               lhs = describe(x), rhs = describe(y)](auto step, auto *last) {
    check(step(handle.get(), kPlain, CUSPARSE_OPERATION_TRANSPOSE, &kOne,
               lhs.get(), rhs.get(), &kZero, sparse.get(), CUDA_R_32F,
               CUSPARSE_SDDMM_ALG_DEFAULT, last));
  };
  size_t bytes = 0;
  call(cusparseSDDMM_bufferSize, &bytes);
  Buffer workspace = device.allocate(SGRAD_I8, {int64_t(bytes) + 1});
  call(cusparseSDDMM_preprocess, workspace.getData());
  return {"default", [=] { call(cusparseSDDMM, workspace.getData()); }};
}

} // namespace sgrad::bench
