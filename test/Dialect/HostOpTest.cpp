//===- HostOpTest.cpp - Gradients of another dialect's ops ----------------===//

#include "SparseGrad/Dialect/ReverseSweep.h"
#include "SparseGrad/InitAll.h"
#include "SparseGrad/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"

#include <gtest/gtest.h>

using namespace mlir;

namespace {

/// Linear, and its own adjoint. Only its host could run it.
struct FlipOp : Op<FlipOp, OpTrait::OneOperand, OpTrait::OneResult,
                   sgrad::DifferentiableOpInterface::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FlipOp)
  using Op::Op;
  static StringRef getOperationName() { return "host.flip"; }
  static ArrayRef<StringRef> getAttributeNames() { return {}; }

  LogicalResult buildVjp(sgrad::ReverseSweep &sweep) {
    Operation *flipped = sweep.getEmitter().clone(**this);
    flipped->setOperand(0, sweep.getCotangent((*this)->getResult(0)));
    sweep.accumulate(getOperand(), flipped->getResult(0));
    return success();
  }
};

struct HostDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(HostDialect)
  explicit HostDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<HostDialect>()) {
    addOperations<FlipOp>();
  }
  static StringRef getDialectNamespace() { return "host"; }
};

TEST(HostOpTest, BringsItsGradientThroughExport) {
  DialectRegistry registry;
  registry.insert<HostDialect>();
  sgrad::registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  auto module = parseSourceString<ModuleOp>(R"mlir(
    func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = "host.flip"(%x) : (tensor<4xf32>) -> tensor<4xf32>
      %z = arith.mulf %y, %y : tensor<4xf32>
      return %z : tensor<4xf32>
    })mlir",
                                            &context);
  ASSERT_TRUE(module);
  sgrad::AutodiffPassOptions options;
  options.function = "f";
  PassManager passes(&context);
  passes.addPass(sgrad::createAutodiffPass(options));
  passes.addPass(sgrad::createLowerToUpstreamPass());
  ASSERT_TRUE(succeeded(passes.run(*module)));

  module->walk([](Operation *op) {
    EXPECT_FALSE(op->getName().getStringRef().starts_with("sgrad"));
  });
  auto pullback = module->lookupSymbol<func::FuncOp>("f_pullback");
  ASSERT_TRUE(pullback);
  Value gradient = pullback.front().getTerminator()->getOperand(1);
  EXPECT_TRUE(gradient.getDefiningOp<FlipOp>());
}

} // namespace
