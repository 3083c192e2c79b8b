//===- EqualSizes.cpp - Sizes that checks have shown equal ----------------===//

#include "EqualSizes.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/PatternOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

EqualSizes::Key EqualSizes::getKey(Value size) {
  // A pattern stands for the length of each list of its coordinates.
  if (auto entries = size.getDefiningOp<rt::NumEntriesOp>())
    return {entries.getPattern(), 0};
  auto dim = size.getDefiningOp<tensor::DimOp>();
  if (!dim || !dim.getConstantIndex())
    return {size, -1};
  if (auto list = dim.getSource().getDefiningOp<rt::CoordinatesOp>())
    return {list.getPattern(), 0};
  return {dim.getSource(), *dim.getConstantIndex()};
}

void EqualSizes::learnFrom(Operation *op) {
  auto check = dyn_cast<rt::CheckOp>(op);
  auto test =
      check ? check.getCondition().getDefiningOp<arith::CmpIOp>() : nullptr;
  if (test && test.getPredicate() == arith::CmpIPredicate::eq)
    classes.unionSets(getKey(test.getLhs()), getKey(test.getRhs()));
}

bool EqualSizes::areEqual(Expr lhs, Expr rhs) const {
  auto getConstant = [](Expr size) {
    return size.getValue() ? getConstantIntValue(size.getValue())
                           : size.getInteger();
  };
  if (getConstant(lhs) && getConstant(rhs))
    return getConstant(lhs) == getConstant(rhs);
  if (!lhs.getValue() || !rhs.getValue())
    return false;
  return classes.isEquivalent(getKey(lhs.getValue()), getKey(rhs.getValue()));
}

bool EqualSizes::areEqual(Exprs lhs, Exprs rhs) const {
  return llvm::equal(lhs, rhs, [&](Expr l, Expr r) { return areEqual(l, r); });
}

bool EqualSizes::keepsRows(Exprs from, Exprs to) const {
  if (from.empty() || to.empty())
    return false;
  auto getStaticWidth = [](Exprs sizes) {
    SmallVector<int64_t> shape = getStaticShape(sizes.drop_front());
    return ShapedType::isStaticShape(shape) ? ShapedType::getNumElements(shape)
                                            : 0;
  };
  return areEqual(from.front(), to.front()) ||
         (getStaticWidth(from) && getStaticWidth(from) == getStaticWidth(to));
}

void forEachBlock(Operation *function,
                  function_ref<void(Block &, const EqualSizes &)> visit,
                  const EqualSizes &outer) {
  for (Region &region : function->getRegions())
    for (Block &block : region) {
      EqualSizes sizes = outer;
      for (Operation &op : block) {
        sizes.learnFrom(&op);
        if (isa<scf::SCFDialect>(op.getDialect()))
          forEachBlock(&op, visit, sizes);
      }
      visit(block, outer);
    }
}

} // namespace sgrad
