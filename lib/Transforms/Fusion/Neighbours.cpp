//===- Neighbours.cpp - Loop nests that a kernel can absorb ---------------===//

#include "Fusion/Neighbours.h"

using namespace mlir;

namespace sgrad {

/// `op`, if it computes one result, in order, element by element.
static linalg::GenericOp asElementwise(Operation *op) {
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  bool isElementwise = generic && generic.getNumResults() == 1 &&
                       generic.getIndexingMapsArray().back().isIdentity();
  return isElementwise ? generic : nullptr;
}

static Value getYielded(linalg::GenericOp op) {
  return op.getBody()->getTerminator()->getOperand(0);
}

Value matchTranspose(Operation *op) {
  linalg::GenericOp generic = asElementwise(op);
  if (!generic || generic.getNumDpsInputs() != 1 || generic.getNumLoops() < 2 ||
      getYielded(generic) != generic.getBody()->getArgument(0))
    return {};
  SmallVector<int64_t> order = getMatrixTransposition(generic.getNumLoops());
  bool swaps = generic.getIndexingMapsArray().front() ==
               AffineMap::getPermutationMap(order, op->getContext());
  return swaps ? generic.getInputs().front() : Value();
}

std::optional<Epilogue> Epilogue::of(Value result) {
  if (!result.hasOneUse())
    return std::nullopt;
  OpOperand *use = &*result.use_begin();
  linalg::GenericOp user = asElementwise(use->getOwner());
  if (!user || user->getBlock() != result.getParentBlock() ||
      user.getType(0) != result.getType() ||
      !user.getMatchingIndexingMap(use).isIdentity())
    return std::nullopt;
  return Epilogue(user, user.getMatchingBlockArgument(use));
}

/// The operand that `scalar` is an element of, or null.
OpOperand *Epilogue::getOperand(Value scalar) {
  auto argument = dyn_cast<BlockArgument>(scalar);
  return argument && argument.getOwner() == op.getBody()
             ? op.getMatchingOpOperand(argument)
             : nullptr;
}

std::optional<double> Epilogue::getConstant(Value scalar) {
  OpOperand *operand = getOperand(scalar);
  return matchUniformConstant(operand ? operand->get() : scalar);
}

/// What `value` combines with `x` by a commutative `Op`, or null.
template <typename Op>
Value Epilogue::getOther(Value value) {
  auto binary = value.getDefiningOp<Op>();
  if (!binary || (binary.getLhs() == x) == (binary.getRhs() == x))
    return {};
  return binary.getLhs() == x ? binary.getRhs() : binary.getLhs();
}

std::optional<double> Epilogue::getFactor(Value value) {
  Value other = getOther<arith::MulFOp>(value);
  std::optional<double> factor = other ? getConstant(other) : std::nullopt;
  return factor && std::isnormal(*factor) ? factor : std::nullopt;
}

std::optional<double> Epilogue::getScale() { return getFactor(getYielded(op)); }

Value Epilogue::getAddend() {
  Value other = getOther<arith::AddFOp>(getYielded(op));
  OpOperand *addend = other ? getOperand(other) : nullptr;
  if (!addend)
    return {};
  AffineMap map = op.getMatchingIndexingMap(addend);
  bool isRow = map.getNumResults() == 1 && map.isMinorIdentity();
  return isRow || map.isIdentity() ? addend->get() : Value();
}

std::optional<double> Epilogue::getReluSlope() {
  auto select = getYielded(op).getDefiningOp<arith::SelectOp>();
  auto test =
      select ? select.getCondition().getDefiningOp<arith::CmpFOp>() : nullptr;
  if (!test)
    return std::nullopt;
  auto compares = [&](arith::CmpFPredicate predicate, Value self, Value zero) {
    return test.getPredicate() == predicate && self == x &&
           getConstant(zero) == 0.0;
  };
  if (compares(arith::CmpFPredicate::OLE, test.getLhs(), test.getRhs()) &&
      getConstant(select.getTrueValue()) == 0.0 && select.getFalseValue() == x)
    return 0;
  if (compares(arith::CmpFPredicate::OLT, test.getRhs(), test.getLhs()) &&
      select.getTrueValue() == x)
    return getFactor(select.getFalseValue());
  return std::nullopt;
}

void Epilogue::replaceBy(Operation *kernel) {
  // There, an addend exists and has been checked.
  kernel->moveBefore(op);
  replaceOp(op, kernel->getResult(0));
}

} // namespace sgrad
