//===- DonationTest.cpp - Arguments that a call may overwrite -------------===//

#include "SparseGrad-c/JIT.h"
#include "SparseGrad/JIT/Engine.h"
#include "SparseGrad/Runtime/Interop.h"

#include <dlpack/dlpack.h>
#include <gmock/gmock.h>

using namespace sgrad;
using namespace sgrad::runtime;
using testing::HasSubstr;

namespace {

constexpr std::string_view kDonatingProgram = R"mlir(
func.func @start() -> tensor<2xf32> {
  %c = arith.constant dense<[3.0, 4.0]> : tensor<2xf32>
  return %c : tensor<2xf32>
}
func.func @square(%x: tensor<2xf32> {sgrad.donate}) -> tensor<2xf32> {
  %y = sgrad.square %x : (tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
)mlir";

TEST(DonationTest, OverwritesOnlyUnsharedStorageInCpp) {
  auto engine = orThrow(Engine::compile(kDonatingProgram, "donating.mlir"));
  Ref<Device> device = Device::open();
  auto call = [&](llvm::StringRef name, const std::vector<Tensor> &arguments) {
    return orThrow(
        invoke(orThrow(engine->lookup(name)), *device, arguments))[0];
  };
  Tensor x = call("start", {});
  const auto *data = x.values.getData<float>();
  EXPECT_EQ(call("square", {x}).values.getData<float>()[0], 9);
  {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization)
    Tensor other = x;
    EXPECT_EQ(call("square", {donate(x)}).values.getData<float>()[0], 9);
    EXPECT_EQ(other.values.getData<float>()[0], 3);
  }
  Tensor y = call("square", {donate(x)});
  EXPECT_EQ(y.values.getData<float>(), data);
  EXPECT_EQ(data[0], 9);
}

TEST(DonationTest, OverwritesOnlyUnsharedStorageInC) {
  SgradDevice *device;
  SgradEngine *engine;
  const SgradFunction *start, *square;
  SgradTensor *x, *y;
  ASSERT_FALSE(sgradDeviceOpenCpu(0, 0, &device));
  ASSERT_FALSE(sgradEngineCompile(kDonatingProgram.data(),
                                  kDonatingProgram.size(), "donating.mlir",
                                  device, 0, nullptr, &engine));
  ASSERT_FALSE(sgradEngineLookup(engine, "start", &start));
  ASSERT_FALSE(sgradEngineLookup(engine, "square", &square));
  ASSERT_FALSE(sgradCall(start, device, 0, nullptr, 1, &x));

  const int first = 0, second = 1;
  SgradError *error =
      sgradCallDonating(square, device, 1, &x, 1, &second, 1, &y);
  EXPECT_THAT(sgradErrorGetMessage(error), HasSubstr("donate argument 1 of 1"));
  sgradErrorDestroy(error);

  DLManagedTensor *array;
  ASSERT_FALSE(sgradTensorGetValues(x, &array));
  const auto *data = static_cast<const float *>(array->dl_tensor.data);
  ASSERT_FALSE(sgradCallDonating(square, device, 1, &x, 1, &first, 1, &y));
  EXPECT_EQ(data[0], 3);
  sgradTensorDestroy(y);
  array->deleter(array);

  ASSERT_FALSE(sgradCallDonating(square, device, 1, &x, 1, &first, 1, &y));
  ASSERT_FALSE(sgradTensorGetValues(y, &array));
  EXPECT_EQ(array->dl_tensor.data, data);
  EXPECT_EQ(data[0], 9);
  array->deleter(array);
  sgradTensorDestroy(y);
  sgradTensorDestroy(x);
  sgradEngineDestroy(engine);
  sgradDeviceDestroy(device);
}

/// As DLPack 1.0 declares `DLManagedTensorVersioned`.
struct Versioned {
  uint32_t major, minor;
  void *context;
  void (*deleter)(Versioned *);
  uint64_t flags;
  DLTensor view;
};

struct VersionedArray {
  explicit VersionedArray(uint32_t major, uint64_t flags)
      : array{major,
              /*minor=*/3,
              &deletions,
              [](Versioned *self) { ++*static_cast<int *>(self->context); },
              flags,
              {data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, nullptr, 0}} {}
  auto *get() { return reinterpret_cast<DLManagedTensorVersioned *>(&array); }

  float data[2] = {3, 4};
  int64_t size = 2;
  int deletions = 0;
  Versioned array;
};

TEST(DonationTest, SparesAVersionedArrayThatIsReadOnly) {
  SgradDevice *device;
  SgradEngine *engine;
  const SgradFunction *square;
  ASSERT_FALSE(sgradDeviceOpenCpu(0, 0, &device));
  ASSERT_FALSE(sgradEngineCompile(kDonatingProgram.data(),
                                  kDonatingProgram.size(), "donating.mlir",
                                  device, 0, nullptr, &engine));
  ASSERT_FALSE(sgradEngineLookup(engine, "square", &square));
  for (bool isReadOnly : {false, true}) {
    VersionedArray given(/*major=*/1, /*flags=*/isReadOnly);
    DLManagedTensor *array;
    DLManagedTensorVersioned *exported;
    SgradTensor *x, *y;
    const int first = 0;
    ASSERT_FALSE(sgradArrayFromVersioned(given.get(), &array));
    ASSERT_FALSE(sgradTensorFromDense(device, array, &x));
    ASSERT_FALSE(sgradCallDonating(square, device, 1, &x, 1, &first, 1, &y));
    EXPECT_EQ(given.data[1], isReadOnly ? 4 : 16);
    ASSERT_FALSE(sgradTensorGetValues(y, &array));
    ASSERT_FALSE(sgradArrayToVersioned(array, &exported));
    sgradTensorDestroy(x);
    sgradTensorDestroy(y);
    EXPECT_EQ(given.deletions, isReadOnly);

    auto *result = reinterpret_cast<Versioned *>(exported);
    EXPECT_EQ(result->major, 1U);
    EXPECT_EQ(result->flags, 1U);
    EXPECT_EQ(static_cast<float *>(result->view.data)[1], 16);
    result->deleter(result);
    EXPECT_EQ(given.deletions, 1);
  }
  sgradEngineDestroy(engine);
  sgradDeviceDestroy(device);
}

TEST(DonationTest, RefusesAndReleasesAnotherVersionOfDLPack) {
  VersionedArray given(/*major=*/2, /*flags=*/0);
  DLManagedTensor *array;
  SgradError *error = sgradArrayFromVersioned(given.get(), &array);
  EXPECT_THAT(sgradErrorGetMessage(error), HasSubstr("is of DLPack 2.3"));
  sgradErrorDestroy(error);
  EXPECT_EQ(array, nullptr);
  EXPECT_EQ(given.deletions, 1);
}

} // namespace
