//===- DeviceChoiceTest.cpp - What only the harness sees of its GPUs ------===//

#include "DeviceTest.h"
#include "Harness.h"

#include <thread>

namespace sgrad::runtime::test {
namespace {

Ref<Device> open(int ordinal) {
  DeviceOptions options;
  options.ordinal = ordinal;
  return openTestDevice(options);
}

TEST(DeviceChoiceTest, AnOldGpuIsRefusedOnOpening) {
  EXPECT_EQ(
      getError([] { open(2); }),
      "GPU 2 has compute capability 7.0, but SparseGrad needs 8.0 or later");
}

TEST(DeviceChoiceTest, AFreshThreadMakesNoContextOnTheFirstGpu) {
  Ref<Device> second = open(1);
  int64_t before = simtCountSelections(0);
  std::thread([&] { second->allocate(SGRAD_F32, {5}); }).join();
  EXPECT_EQ(simtCountSelections(0), before);
}

} // namespace
} // namespace sgrad::runtime::test
