//===- DialectTest.cpp - Type inference and formulas ----------------------===//

#include "SparseGrad/Dialect/ShapeRule.h"
#include "SparseGrad/InitAll.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Parser/Parser.h"

#include <gtest/gtest.h>

using namespace mlir;
using namespace sgrad;

namespace {

struct DialectTest : testing::Test {
  DialectTest() {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.loadDialect<SgradDialect>();
    module = ModuleOp::create(b.getLoc());
    b.setInsertionPointToStart(module->getBody());
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  Emitter b{UnknownLoc::get(&context), &context};
  OwningOpRef<ModuleOp> module;
};

TEST_F(DialectTest, InfersTheTypesOfEveryStoredOp) {
  auto stored = parseSourceFile<ModuleOp>(SGRAD_STORED_OPS, &context);
  ASSERT_TRUE(stored);
  int count = 0;
  stored->walk([&](ShapeRuleOpInterface op) {
    SCOPED_TRACE(op->getName().getStringRef().str());
    auto inference = dyn_cast<InferTypeOpInterface>(*op);
    ASSERT_NE(bool(inference), op->hasTrait<DeclaresResultType>());
    if (!inference)
      return;
    SmallVector<Type> types;
    ASSERT_TRUE(succeeded(inference.inferReturnTypes(
        &context, op.getLoc(), op->getOperands(), op->getRawDictionaryAttrs(),
        op->getPropertiesStorage(), {}, types)));
    EXPECT_TRUE(inference.isCompatibleReturnTypes(types, op->getResultTypes()));
    ++count;
  });
  EXPECT_GT(count, 90);
}

TEST_F(DialectTest, InfersFromOperandsAlone) {
  const auto *matmul = OperationName("sgrad.matmul", &context)
                           .getInterface<InferTypeOpInterface>();
  auto infer = [&](Exprs lhs, Exprs rhs, SmallVector<Type> &types) {
    Values operands{b.empty(lhs, b.getF32Type()), b.empty(rhs, b.getF32Type())};
    return matmul->inferReturnTypes(&context, std::nullopt, operands, nullptr,
                                    nullptr, {}, types);
  };
  SmallVector<Type> types;
  ASSERT_TRUE(succeeded(infer({2, 3}, {3, 4}, types)));
  EXPECT_EQ(types, SmallVector<Type>{getTensorType({2, 4}, b.getF32Type())});
  EXPECT_TRUE(failed(infer({2, 3}, {5, 4}, types)));
}

TEST_F(DialectTest, LiteralsFoldAndKeepAFormulasPrecision) {
  EXPECT_EQ((Expr(0.5) * 3 - 0.25).getNumber(), 1.25);
  EXPECT_TRUE((Expr(0.5) < 1).is(true));
  Expr x = b.wrap(b.materialize(2, b.getF32Type()));
  EXPECT_TRUE((x * select(x > 0, 0.5, 1.0)).getValue().getType().isF32());
}

#ifdef SGRAD_ASSERTIONS
TEST_F(DialectTest, AMisspeltDimensionIsLoud) {
  ShapeRule rule(*module);
  rule.match(b.empty({2, 3}, b.getF32Type()), "M K");
  EXPECT_TRUE(rule["K"].is(3));
  EXPECT_DEATH(rule.get("M k"), "no operand has a dimension of this name");
}
#endif

} // namespace
