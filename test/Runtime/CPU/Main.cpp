//===- Main.cpp - Runs the suites on each instruction set -----------------===//

#include "DeviceTest.h"

#include <hwy/targets.h>

namespace sgrad::runtime::test {

Ref<Device> openTestDevice(DeviceOptions options) {
  options.kind = DeviceKind::CPU;
  return Device::open(options);
}

namespace {

/// Gives each repetition of the tests the next of Highway's targets.
class TargetSelector : public testing::EmptyTestEventListener {
public:
  void OnTestIterationStart(const testing::UnitTest &, int round) override {
    int64_t target = targets[round % targets.size()];
    std::cout << "Instruction set: " << hwy::TargetName(target) << '\n'
              << std::flush;
    hwy::SetSupportedTargetsForTest(target);
  }

  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
};

} // namespace
} // namespace sgrad::runtime::test

int main(int argc, char **argv) {
  auto *selector = new sgrad::runtime::test::TargetSelector;
  GTEST_FLAG_SET(repeat, int(selector->targets.size()));
  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(selector);
  return RUN_ALL_TESTS();
}
