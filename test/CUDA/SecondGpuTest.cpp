//===- SecondGpuTest.cpp - Several GPUs in one process --------------------===//

#include "DeviceTest.h"
#include "SparseGrad/Runtime/Interop.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

#include <cuda_runtime.h>

namespace sgrad::runtime::test {
namespace {

class SecondGpuTest : public DeviceTest {
protected:
  void SetUp() override {
    int count = 0;
    ASSERT_EQ(cudaGetDeviceCount(&count), cudaSuccess);
    if (count < 2)
      GTEST_SKIP() << "there is only one GPU";
    ASSERT_EQ(cudaSetDevice(1), cudaSuccess);
    second = openTestDevice();
    ASSERT_EQ(cudaSetDevice(0), cudaSuccess);
    PatternRef pattern = makePattern(randomEntries({9, 9}, 30), {9, 9});
    matrix = {SGRAD_CSR, DeviceKind::CUDA, pattern,
              upload(randomDense({pattern->getNumEntries()}), SGRAD_F32)};
  }

  Ref<Device> second;
  Tensor matrix;
};

TEST_F(SecondGpuTest, ADeviceKeepsTheGpuThatWasCurrent) {
  EXPECT_EQ(device->getOptions().ordinal, 0);
  EXPECT_EQ(second->getOptions().ordinal, 1);
  Tensor x = makeDense(*device, upload(randomDense({9, 4}), SGRAD_F32));
  auto multiply = [](Device &on, const Tensor &a, const Tensor &b) {
    Buffer y = kernels::spmm(on, {*a.pattern, a.values, b.values});
    return makeDense(on, kernels::gemm(on, {y, y, /*transposeLhs=*/true}));
  };
  Tensor there = multiply(*second, transfer(matrix, *device, *second),
                          transfer(x, *device, *second));
  EXPECT_EQ(download(transfer(there, *second, *device).values).data,
            download(multiply(*device, matrix, x).values).data);
  int current = -1;
  ASSERT_EQ(cudaGetDevice(&current), cudaSuccess);
  EXPECT_EQ(current, 0);
}

TEST_F(SecondGpuTest, ATensorOfAnotherGpuIsRefused) {
  constexpr const char *kMessage = "a tensor is on GPU 0, but is used on GPU 1";
  EXPECT_EQ(getError([&] { second->checkPlace(matrix.values, nullptr); }),
            kMessage);
  EXPECT_EQ(getError([&] { getOffsets(matrix, *second); }), kMessage);
}

TEST_F(SecondGpuTest, AMissingGpuIsNamed) {
  DeviceOptions options;
  options.ordinal = 999;
  EXPECT_EQ(
      getError([&] { openTestDevice(options); }).find("there is no GPU 999"),
      0U);
}

} // namespace
} // namespace sgrad::runtime::test
