//===- RulebookTest.cpp - Rulebooks that cross entry points ---------------===//

#include "SparseGrad-c/JIT.h"
#include "SparseGrad/JIT/Engine.h"
#include "SparseGrad/Runtime/Interop.h"

#include <gmock/gmock.h>

using namespace sgrad;
using namespace sgrad::runtime;
using testing::ElementsAre;
using testing::HasSubstr;

namespace {

constexpr std::string_view kVoxelProgram = R"mlir(
#Voxels = #sparse_tensor.encoding<{map = (n, d, h, w, c) -> (n: compressed(nonunique),
    d: singleton(nonunique), h: singleton(nonunique), w: singleton, c: dense)}>
!x = tensor<1x1x1x?x1xf32, #Voxels>
func.func @search() -> !sgrad.rulebook {
  %line = arith.constant dense<[[[[[1.0], [0.0], [1.0], [1.0]]]]]> : tensor<1x1x1x4x1xf32>
  %x = sgrad.to_sparse %line : (tensor<1x1x1x4x1xf32>) -> !x
  %y, %rules = sgrad.sparse_pool3d %x {kernel_size = array<i64: 1, 1, 2>}
      : (!x) -> (!x, !sgrad.rulebook)
  return %rules : !sgrad.rulebook
}
func.func @pairs(%rules: !sgrad.rulebook) -> tensor<3x?xi64> {
  %pairs = sgrad.rulebook_pairs %rules : (!sgrad.rulebook) -> tensor<3x?xi64>
  return %pairs : tensor<3x?xi64>
}
)mlir";

TEST(RulebookTest, CrossesCallsInCpp) {
  auto engine = orThrow(Engine::compile(kVoxelProgram, "voxels.mlir"));
  Ref<Device> device = Device::open();
  const SgradFunction &pairs = orThrow(engine->lookup("pairs"));
  Tensor rules =
      orThrow(invoke(orThrow(engine->lookup("search")), *device, {}))[0];
  EXPECT_EQ(rules.layout, SGRAD_RULEBOOK);

  Tensor list = orThrow(invoke(pairs, *device, {rules}))[0];
  const auto *data = list.values.getData<int64_t>();
  EXPECT_THAT(std::vector(data, data + list.values.getNumElements()),
              ElementsAre(0, 0, 1, 0, 1, 2, 0, 1, 1));
  EXPECT_THAT(llvm::toString(invoke(pairs, *device, {list}).takeError()),
              HasSubstr("is tensor<3x3xi64>, but must be !sgrad.rulebook"));
}

TEST(RulebookTest, CrossesCallsInC) {
  SgradDevice *device;
  SgradEngine *engine;
  const SgradFunction *search, *pairs;
  SgradTensor *rules, *list;
  ASSERT_FALSE(sgradDeviceOpenCpu(0, 0, &device));
  ASSERT_FALSE(sgradEngineCompile(kVoxelProgram.data(), kVoxelProgram.size(),
                                  "voxels.mlir", device, 0, nullptr, &engine));
  ASSERT_FALSE(sgradEngineLookup(engine, "search", &search));
  ASSERT_FALSE(sgradEngineLookup(engine, "pairs", &pairs));
  ASSERT_FALSE(sgradCall(search, device, 0, nullptr, 1, &rules));
  ASSERT_FALSE(sgradCall(pairs, device, 1, &rules, 1, &list));
  EXPECT_TRUE(sgradTensorIsRulebook(rules));
  EXPECT_FALSE(sgradTensorIsRulebook(list));
  EXPECT_EQ(sgradTensorGetSize(list, 1), 3);

  DLManagedTensor *array;
  SgradError *error = sgradTensorGetValues(rules, &array);
  EXPECT_THAT(sgradErrorGetMessage(error), HasSubstr("has no arrays"));
  sgradErrorDestroy(error);
  sgradTensorDestroy(list);
  sgradTensorDestroy(rules);
  sgradEngineDestroy(engine);
  sgradDeviceDestroy(device);
}

} // namespace
