//===- client_0_1.cpp - A C++ program written against release 0.1 ---------===//
//
// Frozen: every later release must build and pass it as it is, without
// exceptions, as LLVM's own projects are built.
//
//===----------------------------------------------------------------------===//

#include "SparseGrad/InitAll.h"
#include "SparseGrad/JIT/Engine.h"
#include "SparseGrad/Runtime/Interop.h"

#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

using namespace sgrad::runtime;

static const llvm::ExitOnError check;

static void expect(bool holds, int line = __builtin_LINE()) {
  if (!holds)
    check(llvm::createStringError("the expectation on line %d does not hold",
                                  line));
}

template <typename T>
static bool holds(const Buffer &buffer, const std::vector<T> &expected) {
  return buffer.getElement() == getElement<T>() &&
         llvm::ArrayRef(buffer.getData<T>(), buffer.getNumElements())
             .equals(expected);
}

constexpr const char *kSource = R"mlir(
#S = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!a = tensor<?x?xf32, #S>
!x = tensor<?xf32>
func.func @f(%a: !a, %x: !x, %unused: i64) -> !x {
  %y = sgrad.matmul %a, %x : (!a, !x) -> !x
  return %y : !x
}
)mlir";

/// The context is gone by the time the engine is used.
static std::unique_ptr<sgrad::Engine> compileInOwnContext() {
  mlir::DialectRegistry registry;
  sgrad::registerDialects(registry);
  sgrad::registerPasses();
  mlir::MLIRContext context(registry);
  auto module =
      mlir::parseSourceString<mlir::ModuleOp>(kSource, &context, "source");
  mlir::PassManager passes(&context);
  expect(module &&
         succeeded(mlir::parsePassPipeline("sgrad-autodiff", passes)) &&
         succeeded(passes.run(*module)));

  sgrad::CompileOptions options;
  options.device = DeviceKind::CPU;
  options.optimize = false;
  options.checkFinite = true;
  options.derivatives = {{"f", {0}}};
  options.configurePasses = [](mlir::PassManager &) { return mlir::success(); };
  return check(sgrad::Engine::compile(*module, options));
}

int main() {
  DeviceOptions options;
  options.threads = 2;
  options.memoryLimit = 1 << 24;
  Ref<Device> device =
      check(sgrad::attempt([&] { return Device::open(options); }));

  const int64_t offsets[] = {0, 2, 3}, indices[] = {0, 0, 1, 0, 1, 1};
  const float numbers[] = {1, 2, 3};
  Buffer outer = borrow(offsets, {3}), inner = borrow(indices + 3, {3});
  Buffer values = borrow(numbers, {3});
  Tensor a = makeCsr(*device, {2, 2}, outer, inner, values);
  Tensor coo = makeCoo(*device, {2, 2}, borrow(indices, {2, 3}), values);
  Tensor csc = makeCsc(*device, {3, 2}, outer, inner, values);
  expect(holds<int64_t>(getOffsets(coo, *device), {0, 2, 3}));
  expect(holds<int64_t>(getIndices(csc, *device), {0, 1, 1, 0, 0, 1}));
  expect(csc.layout == SGRAD_CSC && csc.getShape() == Shape{3, 2});
  a = transfer(withValues(a, values), *device, *device);
  Tensor x = makeDense(*device, borrow(numbers, {2}));
  Tensor scalar = makeScalar(int64_t(7));

  std::unique_ptr<sgrad::Engine> engine = compileInOwnContext();
  const SgradFunction &vjp = check(engine->lookup("f_vjp"));
  auto failure =
      sgrad::invoke(vjp, *device, {a, makeDense(*device, values), scalar, x});
  expect(!failure &&
         llvm::StringRef(toString(failure.takeError())).contains("source:6:"));
  std::vector<Tensor> results =
      check(sgrad::invoke(vjp, *device, {a, x, scalar, x}));
  device->synchronize();
  expect(holds<float>(results[0].values, {5, 6}));
  expect(holds<float>(results[1].values, {1, 2, 4}));

  sgrad::CompileOptions split;
  split.derivatives = {{"f", {1}, true}};
  split.onlyDerivatives = true;
  engine = check(sgrad::Engine::compile(kSource, "source", split));
  expect(engine->getFunctions().size() == 2);
  results = check(sgrad::invoke(check(engine->lookup("f_forward")), *device,
                                {a, x, scalar}));
  results.erase(results.begin());
  results.push_back(x);
  results = check(
      sgrad::invoke(check(engine->lookup("f_backward")), *device, results));
  expect(holds<float>(results[0].values, {1, 8}));
}
