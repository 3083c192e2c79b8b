// A host compiler gives an op of its own a derivative. `host.quantize` rounds,
// and its gradient passes straight through, as in quantisation-aware training.

#include "SparseGrad/Dialect/Decomposer.h"
#include "SparseGrad/Dialect/ReverseSweep.h"
#include "SparseGrad/InitAll.h"
#include "SparseGrad/JIT/Engine.h"
#include "SparseGrad/Runtime/Interop.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Parser/Parser.h"

#include <iostream>

namespace host {

using namespace mlir;

// With TableGen, these are two DeclareOpInterfaceMethods.
struct QuantizeOp : Op<QuantizeOp, OpTrait::OneOperand, OpTrait::OneResult,
                       OpTrait::SameOperandsAndResultType,
                       sgrad::DifferentiableOpInterface::Trait,
                       sgrad::DecomposableOpInterface::Trait> {
  using Op::Op;
  static StringRef getOperationName() { return "host.quantize"; }
  static ArrayRef<StringRef> getAttributeNames() { return {}; }

  LogicalResult buildVjp(sgrad::ReverseSweep &sweep) {
    sweep.accumulate(getOperand(), sweep.getCotangent((*this)->getResult(0)));
    return success();
  }

  SmallVector<Value> decompose(sgrad::Decomposer &builder) {
    return {math::RoundEvenOp::create(builder, getOperand())};
  }
};

struct HostDialect : Dialect {
  explicit HostDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<HostDialect>()) {
    addOperations<QuantizeOp>();
  }
  static StringRef getDialectNamespace() { return "host"; }
};

} // namespace host

constexpr const char *kProgram = R"mlir(
func.func private @loss(%w: tensor<2xf32>) -> tensor<f32> {
  %q = "host.quantize"(%w) : (tensor<2xf32>) -> tensor<2xf32>
  %squares = sgrad.square %q : (tensor<2xf32>) -> tensor<2xf32>
  %loss = sgrad.sum %squares : (tensor<2xf32>) -> tensor<f32>
  return %loss : tensor<f32>
}

func.func @step(%w: tensor<2xf32>) -> (tensor<f32>, tensor<2xf32>) {
  %loss, %gradient = sgrad.value_and_grad @loss(%w) {wrt = array<i64: 0>}
      : (tensor<2xf32>) -> (tensor<f32>, tensor<2xf32>)
  return %loss, %gradient : tensor<f32>, tensor<2xf32>
}
)mlir";

int main() {
  mlir::DialectRegistry registry;
  registry.insert<host::HostDialect>();
  sgrad::registerDialects(registry);
  mlir::MLIRContext context(registry);
  auto module = mlir::parseSourceString<mlir::ModuleOp>(kProgram, &context);
  if (!module)
    return 1;

  using namespace sgrad::runtime;
  llvm::ExitOnError check("host-dialect: ");
  auto engine = check(sgrad::Engine::compile(*module));
  Ref<Device> device = check(sgrad::attempt([] { return Device::open(); }));
  const float weights[] = {1.7, -3.2};
  std::vector<Tensor> results =
      check(sgrad::invoke(check(engine->lookup("step")), *device,
                          {makeDense(*device, borrow(weights, {2}))}));
  const float *gradient = results[1].values.getData<float>();
  std::cout << "loss = " << *results[0].values.getData<float>() << "\n"
            << "gradient = " << gradient[0] << " " << gradient[1] << "\n";
}
