//===- MemoryTest.cpp - Accounting and limits -----------------------------===//

#include "DeviceTest.h"
#include "SparseGrad/Runtime/Kernels/Pattern.h"

namespace sgrad::runtime::test {
namespace {

using MemoryTest = DeviceTest;

TEST_F(MemoryTest, RefusesMoreThanTheLimitAndRecovers) {
  DeviceOptions options;
  options.memoryLimit = 1 << 20;
  device = openTestDevice(options);
  Buffer first = device->allocate(SGRAD_F32, {200000});
  std::string message = getError([&] { device->allocate(SGRAD_I8, {409600}); });
  for (const char *part : {"memory", "409600", "1048576"})
    EXPECT_NE(message.find(part), std::string::npos) << message;
  first = {};
  EXPECT_EQ(device->allocate(SGRAD_I8, {1000000}).getBytes(), 1000000);
}

TEST_F(MemoryTest, RefusesImpossibleSizes) {
  EXPECT_THROW(device->allocate(SGRAD_F32, {1 << 24, 1 << 24}), Error);
  EXPECT_THROW(device->allocate(SGRAD_F64, {1LL << 31, 1LL << 31}), Error);
  EXPECT_THROW(device->allocate(SGRAD_I8, {1LL << 40, 1LL << 40}), Error);
  EXPECT_THROW(device->allocate(SGRAD_I8, {-1}), Error);
  EXPECT_EQ(device->getMemoryUse().current, 0);
}

TEST_F(MemoryTest, CountsHostMemoryTowardsTheLimit) {
  DeviceOptions options;
  options.memoryLimit = 1000;
  device = openTestDevice(options);
  Buffer held = device->allocateOnHost(600);
  held.getData<char>()[599] = 1;
  EXPECT_EQ(device->getMemoryUse().current, 600);
  EXPECT_THROW(device->allocateOnHost(600), Error);
  held = {};
  EXPECT_EQ(device->getMemoryUse().current, 0);
}

TEST_F(MemoryTest, FreesWhatAPatternRemembers) {
  {
    PatternRef pattern =
        makePattern({{0, 1, 1, 1}, {1, 0, 2, 1}}, {2, 2, 3, 3});
    kernels::permute(*device, {*pattern, {0, 1, 2, 3}});
    kernels::permute(*device, {*pattern, {3, 2, 1, 0}});
    findRulebook(*device, *pattern,
                 {{3, 3, 3}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, true});
    EXPECT_GT(device->getMemoryUse().current, 0);
  }
  MemoryUse use = device->getMemoryUse();
  EXPECT_EQ(use.current, 0);
  EXPECT_GT(use.peak, 0);
  EXPECT_GE(use.total, use.peak);
}

TEST_F(MemoryTest, DataOutlivesItsDevice) {
  Dense dense = randomDense({10000});
  Buffer buffer = upload(dense, SGRAD_F32);
  PatternRef pattern = makePattern({{2}}, {3});
  device = openTestDevice();
  EXPECT_TRUE(isClose(buffer, dense));
  EXPECT_EQ(getEntries(*pattern), (Entries{{2}}));
}

} // namespace
} // namespace sgrad::runtime::test
