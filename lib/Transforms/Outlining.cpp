//===- Outlining.cpp - Regions as functions -------------------------------===//

#include "Outlining.h"
#include "PassSupport.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace sgrad {

/// Makes `region` take what it uses from outside as arguments, and returns
/// that. Scalar constants and the flat views of buffers are made inside
/// instead.
static Values isolate(Region &region) {
  llvm::SetVector<Value> used;
  getUsedValuesDefinedAbove(region, used);
  auto builder = OpBuilder::atBlockBegin(&region.front());
  Values captures;
  auto capture = [&](Value value, Type type) {
    captures.push_back(value);
    return region.addArgument(type, value.getLoc());
  };
  for (Value value : used) {
    Operation *op = value.getDefiningOp();
    Value inside;
    if (auto row = dyn_cast_if_present<memref::ReinterpretCastOp>(op)) {
      IRMapping mapping;
      mapping.map(
          row.getSource(),
          capture(row.getSource(), MemRefType::get({}, getElementType(row))));
      builder.clone(*row.getSizes().front().getDefiningOp(), mapping);
      inside = builder.clone(*op, mapping)->getResult(0);
    } else if (matchPattern(value, m_Constant()) &&
               !isa<TensorType>(value.getType())) {
      inside = builder.clone(*op)->getResult(0);
    } else {
      inside = capture(value, value.getType());
    }
    replaceAllUsesInRegionWith(value, inside, region);
  }
  return captures;
}

OutlinedFunctions::Call OutlinedFunctions::outline(Region &body, Location loc) {
  Values captures = isolate(body);
  llvm::hash_code hash = llvm::hash_combine_range(body.getArgumentTypes());
  body.walk([&](Operation *op) {
    hash = llvm::hash_combine(hash, op->getName(), op->hashProperties());
  });
  SmallVector<func::FuncOp> &similar = known[hash];
  for (func::FuncOp other : similar)
    if (OperationEquivalence::isRegionEquivalentTo(
            &body, &other.getBody(), OperationEquivalence::IgnoreLocations))
      return {other, captures};
  Builder b(loc.getContext());
  auto function = func::FuncOp::create(
      loc, (stem + Twine(count++)).str(),
      b.getFunctionType(body.getArgumentTypes(),
                        body.front().back().getOperandTypes()));
  function.setPrivate();
  function->setAttr(marker, b.getUnitAttr());
  function.getBody().takeBody(body);
  symbols.insert(function);
  return {similar.emplace_back(function), captures};
}

} // namespace sgrad
