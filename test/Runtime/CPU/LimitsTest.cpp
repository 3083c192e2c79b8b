//===- LimitsTest.cpp - Large inputs and scarce memory --------------------===//

#include "DeviceTest.h"
#include "SparseGrad/Runtime/Kernels/Pattern.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

namespace sgrad::runtime::test {
namespace {

class LimitsTest : public DeviceTest {
protected:
  static constexpr int64_t kWidth = 256;

  /// Spreads two dense rows over `rows`, and collects them again.
  void checkThereAndBack(int64_t rows) {
    PatternRef pattern = makePattern({{0, 1}, {1, rows - 1}}, {2, rows});
    Buffer values = upload({{2}, {2, 3}}, SGRAD_F32);
    Dense small = randomDense({2, kWidth}), expected = small;
    for (int64_t i = 0; i < small.size(); ++i)
      expected[i] *= i < kWidth ? 4 : 9;
    Buffer large = kernels::spmm(
        *device,
        {*pattern, values, upload(small, SGRAD_F32), {}, /*transposed=*/true});
    ASSERT_EQ(large.getShape(), (Shape{rows, kWidth}));
    EXPECT_TRUE(
        isClose(kernels::spmm(*device, {*pattern, values, large}), expected));
  }
};

TEST_F(LimitsTest, AlignsBuffersToCacheLines) {
  for (int64_t bytes : {0, 1, 1000, 100000, 3000000})
    EXPECT_EQ(uintptr_t(device->allocate(SGRAD_I8, {bytes}).getData()) % 64,
              0u);
}

TEST_F(LimitsTest, AKernelMayRunOutOfMemoryAnywhere) {
  Entries entries = randomEntries({300, 300}, 3000);
  int refusals = 0;
  for (int64_t limit = 1 << 16; limit < 1 << 21; limit += limit / 4) {
    device = openTestDevice({DeviceKind::CPU, 2, limit});
    std::string message = getError([&] {
      PatternRef pattern = makePattern(entries, {300, 300});
      kernels::multiply(
          *device,
          {*pattern, *kernels::permute(*device, {*pattern, {1, 0}}).pattern});
    });
    refusals += message.find("out of memory") == 0;
    EXPECT_EQ(device->getMemoryUse().current, 0);
    EXPECT_LE(device->getMemoryUse().peak, limit);
  }
  EXPECT_GT(refusals, 5);
}

TEST_F(LimitsTest, SparseTimesSparseIgnoresEmptyRows) {
  constexpr int64_t kSize = int64_t(1) << 40, kFar = kSize - 1;
  PatternRef pattern = makePattern({{5, kFar}, {kFar, 5}}, {kSize, kSize});
  EXPECT_EQ(getEntries(*kernels::multiply(*device, {*pattern, *pattern})),
            (Entries{{5, 5}, {kFar, kFar}}));
}

TEST_F(LimitsTest, WritesAResultLargerThanTheCaches) {
  checkThereAndBack(/*rows=*/10000);
}

// Needs 9 GB, and so runs only with --gtest_also_run_disabled_tests.
TEST_F(LimitsTest, DISABLED_MultipliesMoreThan2To31Elements) {
  checkThereAndBack((int64_t(1) << 31) / kWidth + 2);
}

} // namespace
} // namespace sgrad::runtime::test
