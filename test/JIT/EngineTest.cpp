//===- EngineTest.cpp - The C++ interface under errors and load -----------===//

#include "SparseGrad/JIT/Engine.h"
#include "SparseGrad/Runtime/Interop.h"

#include <gmock/gmock.h>

#include <fstream>
#include <thread>
#include <unistd.h>

using namespace sgrad;
using namespace sgrad::runtime;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

namespace {

constexpr const char *kProgram = R"mlir(
#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
func.func @product(%a: tensor<?x?xf32, #CSR>, %x: tensor<?xf32>) -> tensor<?xf32> {
  %y = sgrad.relu %x : (tensor<?xf32>) -> tensor<?xf32>
  %z = sgrad.matmul %a, %y : (tensor<?x?xf32, #CSR>, tensor<?xf32>) -> tensor<?xf32>
  return %z : tensor<?xf32>
}
func.func @values(%a: tensor<?x?xf32, #CSR>) -> tensor<?xf32> {
  %v = sgrad.values %a : (tensor<?x?xf32, #CSR>) -> tensor<?xf32>
  return %v : tensor<?xf32>
}
func.func @constant() -> tensor<2xf32> {
  %c = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  return %c : tensor<2xf32>
}
)mlir";

template <typename T>
std::string getMessage(llvm::Expected<T> value) {
  return value ? "no failure" : llvm::toString(value.takeError());
}

std::vector<float> toVector(const Tensor &tensor) {
  const auto *data = tensor.values.getData<float>();
  return {data, data + tensor.values.getNumElements()};
}

/// How much the resident memory grows while `fn` runs.
template <typename Fn>
int64_t measureGrowth(const Fn &fn) {
  auto getResidentBytes = [] {
    int64_t size = 0, pages = 0;
    std::ifstream("/proc/self/statm") >> size >> pages;
    return pages * getpagesize();
  };
  int64_t before = getResidentBytes();
  fn();
  return getResidentBytes() - before;
}

// AddressSanitizer holds on to freed memory, and finds leaks by itself.
#ifdef __SANITIZE_ADDRESS__
constexpr int64_t kFlat = std::numeric_limits<int64_t>::max();
#else
constexpr int64_t kFlat = 1 << 20;
#endif

class EngineTest : public testing::Test {
protected:
  static std::unique_ptr<Engine> compile(const CompileOptions &options = {}) {
    return orThrow(Engine::compile(kProgram, "program.mlir", options));
  }
  llvm::Expected<std::vector<Tensor>>
  run(llvm::StringRef name, const std::vector<Tensor> &arguments) {
    return invoke(orThrow(engine->lookup(name)), *device, arguments);
  }

  const int32_t offsets[3] = {0, 2, 3}, columns[3] = {0, 1, 1};
  const float numbers[3] = {1, 2, 3};
  Ref<Device> device = Device::open();
  Tensor a = makeCsr(*device, {2, 2}, borrow(offsets, {3}),
                     borrow(columns, {3}), borrow(numbers, {3}));
  Tensor x = makeDense(*device, borrow(numbers, {2}));
  Tensor tooLong = makeDense(*device, borrow(numbers, {3}));
  std::unique_ptr<Engine> engine = compile();
};

TEST_F(EngineTest, SharesTheHostsData) {
  EXPECT_EQ(orThrow(run("values", {a}))[0].values.getData(), numbers);
}

TEST_F(EngineTest, ResultsOutliveTheEngineAndTheDevice) {
  Tensor constant = orThrow(run("constant", {}))[0];
  engine.reset();
  device = nullptr;
  EXPECT_THAT(toVector(constant), ElementsAre(1, 2));
}

TEST_F(EngineTest, ErrorsAreLocatedAndLeaveItUsable) {
  EXPECT_THAT(getMessage(run("product", {a, tooLong})),
              AllOf(HasSubstr("program.mlir:5:"), HasSubstr("3")));
  EXPECT_THAT(getMessage(run("product", {x, x})), HasSubstr("program.mlir:3:"));
  EXPECT_THAT(getMessage(run("product", {a})), HasSubstr("program.mlir:3:"));
  EXPECT_THAT(getMessage(engine->lookup("nothing")), HasSubstr("nothing"));
  EXPECT_THAT(getMessage(Engine::compile("\nfunc.func @f(", "bad.mlir")),
              HasSubstr("bad.mlir:2:"));
  EXPECT_THAT(getMessage(attempt([&] {
                return makeCsr(*device, {2, 1}, borrow(offsets, {3}),
                               borrow(columns, {3}), borrow(numbers, {3}));
              })),
              HasSubstr("outside"));
  EXPECT_THAT(toVector(orThrow(run("product", {a, x}))[0]), ElementsAre(5, 6));
}

TEST_F(EngineTest, LoadsAnArtifactAgainAndAgain) {
  for (const ArtifactOptions &form : {ArtifactOptions{}, {"", "prefix"}}) {
    Artifact artifact =
        orThrow(compileArtifact(kProgram, "program.mlir", {}, form));
    std::unique_ptr<Engine> other = orThrow(Engine::load(artifact));
    engine = orThrow(Engine::load(artifact));
    artifact = {};
    other.reset();
    EXPECT_THAT(toVector(orThrow(run("product", {a, x}))[0]),
                ElementsAre(5, 6));
  }
}

TEST_F(EngineTest, RefusesADamagedArtifact) {
  Artifact artifact = orThrow(compileArtifact(kProgram, "program.mlir"));
  artifact.objects[0].truncate(100);
  EXPECT_NE(getMessage(Engine::load(artifact)), "no failure");
}

TEST_F(EngineTest, AnInterruptedCallFreesWhatItHeld) {
  engine = orThrow(Engine::compile(R"mlir(
    func.func @endless(%x: tensor<?xf32>) -> tensor<?xf32> {
      %true = arith.constant true
      %r = scf.while (%h = %x) : (tensor<?xf32>) -> tensor<?xf32> {
        %y = sgrad.tanh %h : (tensor<?xf32>) -> tensor<?xf32>
        scf.condition(%true) %y : tensor<?xf32>
      } do {
      ^bb0(%h: tensor<?xf32>):
        scf.yield %h : tensor<?xf32>
      }
      return %r : tensor<?xf32>
    })mlir",
                                   "loop.mlir"));
  int64_t before = device->getMemoryUse().current;
  int questions = 0;
  CallOptions options;
  options.isInterrupted = [&] { return ++questions == 2; };
  EXPECT_THAT(getMessage(invoke(orThrow(engine->lookup("endless")), *device,
                                {x}, options)),
              AllOf(HasSubstr("loop.mlir:"), HasSubstr("interrupted")));
  EXPECT_EQ(questions, 2);
  EXPECT_EQ(device->getMemoryUse().current, before);
}

TEST_F(EngineTest, RefusesBadDerivatives) {
  for (const Derivative &derivative :
       std::vector<Derivative>{{"nothing", {0}},
                               {"product", {2}},
                               {"product", {-1}, true},
                               {"product", {0}, false, {1}}}) {
    CompileOptions options;
    options.derivatives = {derivative};
    EXPECT_THAT(getMessage(Engine::compile(kProgram, "program.mlir", options)),
                HasSubstr("program.mlir"));
  }
}

TEST_F(EngineTest, BothFormsOfDerivativeAgree) {
  CompileOptions options;
  options.derivatives = {{"product", {0, 1}}, {"product", {0, 1}, true}};
  options.onlyDerivatives = true;
  engine = compile(options);
  EXPECT_EQ(engine->getFunctions().size(), 3U);
  std::vector<Tensor> joint = orThrow(run("product_vjp", {a, x, x}));
  EXPECT_EQ(joint[1].pattern.get(), a.pattern.get());
  EXPECT_THAT(toVector(joint[1]), ElementsAre(1, 2, 4));
  EXPECT_THAT(toVector(joint[2]), ElementsAre(1, 8));

  std::vector<Tensor> saved = orThrow(run("product_forward", {a, x}));
  EXPECT_THAT(toVector(saved[0]), ElementsAre(5, 6));
  saved.erase(saved.begin());
  saved.push_back(x);
  std::vector<Tensor> gradients = orThrow(run("product_backward", saved));
  EXPECT_EQ(toVector(gradients[0]), toVector(joint[1]));
  EXPECT_EQ(toVector(gradients[1]), toVector(joint[2]));
}

TEST_F(EngineTest, ThreadsCompileAndCall) {
  std::vector<std::thread> callers;
  for (float scale : {1, 2, 3, 4})
    callers.emplace_back([this, scale] {
      EXPECT_EQ(compile()->getFunctions().size(), 3U);
      const float data[] = {scale, scale};
      Tensor own = makeDense(*device, borrow(data, {2}));
      for (int i = 0; i < 2000; ++i) {
        EXPECT_NE(getMessage(run("product", {a, tooLong})), "no failure");
        EXPECT_EQ(
            orThrow(run("product", {a, own}))[0].values.getData<float>()[0],
            3 * scale);
      }
    });
  for (std::thread &caller : callers)
    caller.join();
}

TEST_F(EngineTest, CallsLeaveMemoryFlat) {
  auto callOften = [&](int count) {
    for (int i = 0; i < count; ++i)
      ASSERT_EQ(getMessage(run("product", {a, i % 10 ? x : tooLong})) ==
                    "no failure",
                i % 10 != 0);
  };
  callOften(100);
  int64_t held = device->getMemoryUse().current;
  int64_t growth = measureGrowth([&] { callOften(100000); });
  RecordProperty("growth", std::to_string(growth));
  EXPECT_LT(growth, kFlat);
  EXPECT_EQ(device->getMemoryUse().current, held);
}

TEST_F(EngineTest, EnginesLeaveMemoryFlat) {
  auto recreate = [&](int count) {
    for (int i = 0; i < count; ++i) {
      engine = compile();
      ASSERT_THAT(toVector(orThrow(run("product", {a, x}))[0]),
                  ElementsAre(5, 6));
    }
  };
  recreate(20);
  int64_t growth = measureGrowth([&] { recreate(200); });
  RecordProperty("growth", std::to_string(growth));
  EXPECT_LT(growth, kFlat);
}

} // namespace
