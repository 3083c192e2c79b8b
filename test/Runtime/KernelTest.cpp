//===- KernelTest.cpp - Finding kernels, and refusing stale code ----------===//

#include "SparseGrad/Runtime/Kernel.h"
#include "DeviceTest.h"
#include "SparseGrad/Runtime/ABIVersion.h"
#include "SparseGrad/Runtime/Call.h"

namespace sgrad::runtime::test {
namespace {

using KernelTest = DeviceTest;

struct UnwrittenArgs {
  static constexpr const char *kName = "unwritten";
  using Result = Buffer;
};

TEST_F(KernelTest, AMissingKernelIsAnError) {
  bool cuda = device->getOptions().kind == DeviceKind::CUDA;
  EXPECT_EQ(getError([&] { runKernel(*device, UnwrittenArgs{}); }),
            std::string("the ") + (cuda ? "CUDA" : "CPU") +
                " device has no kernel for 'sgrad_rt.unwritten'");
}

TEST_F(KernelTest, CodeOfAnotherAbiVersionNeverRuns) {
  static int runs;
  runs = 0;
  SgradFunction function{};
  function.name = "f";
  function.site = "f.mlir:1:1";
  function.entry = [](SgradContext *) { ++runs; };
  function.cuda = device->getOptions().kind == DeviceKind::CUDA;
  for (uint32_t version : {0U, kAbiVersion ^ 1U, kAbiVersion + (1U << 24)}) {
    function.abiVersion = version;
    std::string message = getError([&] { call(function, *device, {}); });
    EXPECT_EQ(message.find("f.mlir:1:1: error: 'f' was compiled for another"),
              0U)
        << message;
    EXPECT_NE(message.find("recompile"), std::string::npos) << message;
  }
  EXPECT_EQ(runs, 0);
  function.abiVersion = kAbiVersion;
  call(function, *device, {});
  EXPECT_EQ(runs, 1);
}

TEST(ElementTest, TheTableAgreesWithTheTypes) {
  for (const ElementInfo &info : kElements) {
    EXPECT_EQ(
        dispatchElement(info.element,
                        [](auto zero) { return getElement<decltype(zero)>(); }),
        info.element);
    std::string refusal =
        getError([&] { dispatchAnyFloat(info.element, [](auto) {}); });
    EXPECT_EQ(refusal.find(std::string("but got ") + info.name) ==
                  std::string::npos,
              info.kind == ElementKind::Float);
  }
  EXPECT_EQ(getElement<uint16_t>(), SGRAD_I16);
  EXPECT_EQ(getElement<const long long>(), SGRAD_I64);
}

} // namespace
} // namespace sgrad::runtime::test
