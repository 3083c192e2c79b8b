//===- ExternalTest.cpp - Functions that the host supplies ----------------===//

#include "SparseGrad-c/JIT.h"
#include "SparseGrad/JIT/Engine.h"
#include "SparseGrad/Runtime/Interop.h"

#include <dlpack/dlpack.h>
#include <gmock/gmock.h>

using namespace sgrad;
using namespace sgrad::runtime;
using testing::ElementsAre;
using testing::HasSubstr;

namespace {

constexpr std::string_view kExternalProgram = R"mlir(
#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!a = tensor<1x3xf32, #CSR>
func.func private @scale(!a, f32) -> (!a, f32) attributes {sgrad.gradient = @back}
func.func private @back(!a, f32, !a, f32, !a, f32) -> (!a, f32)
func.func @main(%k: f32) -> tensor<f32> {
  %row = arith.constant dense<[[1.0, 0.0, 2.0]]> : tensor<1x3xf32>
  %a = sgrad.to_sparse %row : (tensor<1x3xf32>) -> !a
  %b, %same = call @scale(%a, %k) : (!a, f32) -> (!a, f32)
  %squares = sgrad.square %b : (!a) -> !a
  %sum = sgrad.sum %squares : (!a) -> tensor<f32>
  return %sum : tensor<f32>
}
)mlir";

float *getFloats(const Tensor &tensor) {
  return tensor.values.getData<float>();
}

std::vector<Tensor> scaleEntries(const ExternalCall &call) {
  const Tensor &a = call.arguments[0], &k = call.arguments[1];
  Tensor b = withValues(a, call.device.allocate(SGRAD_F32, {2}));
  for (int i : {0, 1})
    getFloats(b)[i] = getFloats(a)[i] * *getFloats(k);
  return {b, k};
}

std::vector<Tensor> scaleBack(const ExternalCall &call) {
  const float *a = getFloats(call.arguments[0]);
  const float *g = getFloats(call.arguments[4]);
  return {call.arguments[4], makeScalar(a[0] * g[0] + a[1] * g[1])};
}

TEST(ExternalTest, HasAnExternalGradientInCpp) {
  CompileOptions compiling;
  compiling.derivatives = {{"main", {0}}};
  auto engine = orThrow(Engine::compile(kExternalProgram, "e.mlir", compiling));
  Ref<Device> device = Device::open();
  float one = 1;
  CallOptions options;
  options.externals = {{"scale", scaleEntries}, {"back", scaleBack}};
  std::vector<Tensor> results = orThrow(invoke(
      orThrow(engine->lookup("main_vjp")), *device,
      {makeScalar(3.0F), makeDense(*device, borrow(&one, {}))}, options));
  EXPECT_EQ(*getFloats(results[0]), 45);
  EXPECT_EQ(*getFloats(results[1]), 30);
}

TEST(ExternalTest, FailsAtTheCallAndLeaksNothing) {
  auto engine = orThrow(Engine::compile(kExternalProgram, "e.mlir"));
  Ref<Device> device = Device::open();
  auto getError = [&](External function) {
    CallOptions options;
    options.externals["scale"] = std::move(function);
    std::string message =
        llvm::toString(invoke(orThrow(engine->lookup("main")), *device,
                              {makeScalar(3.0F)}, options)
                           .takeError());
    EXPECT_EQ(device->getMemoryUse().current, 0);
    return message;
  };
  EXPECT_EQ(getError(nullptr), "e.mlir:9:15: error: 'scale' has no body, and "
                               "the host has not registered it");
  EXPECT_EQ(getError([](auto &) -> std::vector<Tensor> { fail("no luck"); }),
            "e.mlir:9:15: error: 'scale' failed: no luck");
  EXPECT_THAT(getError([](auto &) { return std::vector<Tensor>(); }),
              HasSubstr("'scale' gave 0 results, but must give 2"));
  EXPECT_THAT(getError([](const ExternalCall &call) {
                return std::vector{scaleEntries(call)[0], makeScalar(1.0)};
              }),
              HasSubstr("result 1 of 'scale' is f64, but must be f32"));
}

/// Gives its sparse argument and a scalar of its own, and then fails with
/// `message` unless that is empty.
SgradError *passOn(void *message, SgradDevice *, int numArguments,
                   SgradTensor *const *arguments, int numResults,
                   SgradTensor **results) {
  EXPECT_THAT((std::array{numArguments, numResults}), ElementsAre(2, 2));
  EXPECT_TRUE(sgradTensorIsSparse(arguments[0]));
  SgradDevice *host;
  DLManagedTensor *number;
  EXPECT_FALSE(sgradDeviceOpenCpu(0, 0, &host));
  EXPECT_FALSE(sgradTensorGetValues(arguments[1], &number));
  EXPECT_FALSE(sgradTensorFromDense(host, number, &results[1]));
  sgradDeviceDestroy(host);
  results[0] = arguments[0];
  const std::string &text = *static_cast<std::string *>(message);
  return text.empty() ? nullptr : sgradErrorCreate(text.c_str());
}

TEST(ExternalTest, IsRegisteredWithADeviceInC) {
  SgradDevice *device;
  SgradEngine *engine;
  const SgradFunction *function;
  ASSERT_FALSE(sgradDeviceOpenCpu(0, 0, &device));
  ASSERT_FALSE(sgradEngineCompile(kExternalProgram.data(),
                                  kExternalProgram.size(), "e.mlir", device, 0,
                                  nullptr, &engine));
  ASSERT_FALSE(sgradEngineLookup(engine, "main", &function));
  std::string message;
  ASSERT_FALSE(sgradDeviceRegisterExternal(device, "scale", passOn, &message));

  float three = 3;
  DLTensor view{&three, {kDLCPU, 0}, 0, {kDLFloat, 32, 1}, nullptr, nullptr, 0};
  DLManagedTensor number{view, nullptr, nullptr}, *sum;
  SgradTensor *k, *result;
  ASSERT_FALSE(sgradTensorFromDense(device, &number, &k));
  ASSERT_FALSE(sgradCall(function, device, 1, &k, 1, &result));
  ASSERT_FALSE(sgradTensorGetValues(result, &sum));
  EXPECT_EQ(*static_cast<float *>(sum->dl_tensor.data), 5);
  sum->deleter(sum);
  sgradTensorDestroy(result);

  message = "no luck";
  SgradError *error = sgradCall(function, device, 1, &k, 1, &result);
  EXPECT_STREQ(sgradErrorGetMessage(error),
               "e.mlir:9:15: error: 'scale' failed: no luck");
  sgradErrorDestroy(error);
  sgradTensorDestroy(k);
  sgradEngineDestroy(engine);
  sgradDeviceDestroy(device);
}

} // namespace
