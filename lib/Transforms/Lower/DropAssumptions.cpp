//===- DropAssumptions.cpp - Defines what upstream leaves undefined -------===//

#include "PassSupport.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_DROPASSUMPTIONSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

static void dropPromises(Operation *op) {
  op->setDiscardableAttrs(ArrayRef<NamedAttribute>());
  if (auto integer = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op))
    op->setAttr(integer.getIntegerOverflowAttrName(),
                arith::IntegerOverflowFlagsAttr::get(op->getContext(), {}));
  if (auto real = dyn_cast<arith::ArithFastMathInterface>(op);
      real && real.getFastMathFlagsAttr()) {
    arith::FastMathFlags flags =
        bitEnumClear(real.getFastMathFlagsAttr().getValue(),
                     arith::FastMathFlags::nnan | arith::FastMathFlags::ninf);
    op->setAttr(real.getFastMathAttrName(),
                arith::FastMathFlagsAttr::get(op->getContext(), flags));
  }
  if (op->getInherentAttr("isExact"))
    op->setInherentAttr(StringAttr::get(op->getContext(), "isExact"), {});
}

static void defineShift(Operation *op) {
  Emitter b(op);
  Value amount = op->getOperand(1);
  Type type = amount.getType();
  Value most = b.materialize(getBitWidth(type) - 1, type);
  Value bounded = b.createOrFold<arith::MinUIOp>(amount, most);
  Value result = clone(b, op, type, {op->getOperand(0), bounded})->getResult(0);
  // By its longest shift, a signed number has only its sign left already.
  if (!isa<arith::ShRSIOp>(op))
    result = b.materialize(
        select(b.wrap(bounded) == b.wrap(amount), b.wrap(result), 0), type);
  replaceOp(op, result);
}

static void defineConversion(Operation *op) {
  Emitter b(op);
  Type type = op->getResult(0).getType();
  unsigned width = getBitWidth(type);
  bool isSigned = isa<arith::FPToSIOp>(op);
  double end = std::ldexp(1, int(width) - isSigned);
  auto constant = [&](const APInt &value) {
    return b.wrap(arith::ConstantOp::create(b, b.getIntegerAttr(type, value)));
  };
  Expr x = b.wrap(op->getOperand(0)),
       result = b.wrap(b.clone(*op)->getResult(0));
  result = select(x >= end,
                  constant(isSigned ? APInt::getSignedMaxValue(width)
                                    : APInt::getMaxValue(width)),
                  result);
  if (isSigned)
    result =
        select(x < -end, constant(APInt::getSignedMinValue(width)), result);
  replaceOp(op,
            b.materialize(select(isSigned ? x == x : x > 0, result, 0), type));
}

namespace {
struct DropAssumptionsPass
    : impl::DropAssumptionsPassBase<DropAssumptionsPass> {
  void runOnOperation() override {
    dropPromises(getOperation());
    for (Operation *op : collect(getOperation())) {
      dropPromises(op);
      if (isa<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(op))
        defineShift(op);
      else if (isa<arith::FPToSIOp, arith::FPToUIOp>(op))
        defineConversion(op);
    }
  }
};
} // namespace

} // namespace sgrad
