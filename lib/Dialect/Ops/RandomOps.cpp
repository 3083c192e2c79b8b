//===- RandomOps.cpp - Random draws ---------------------------------------===//

#include "SparseGrad/Dialect/Ops/RandomOps.h"
#include "OpSupport.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace sgrad {

static Value drawUniform(Emitter &b, Value seed, Exprs sizes, Type element) {
  return rt::UniformOp::create(b, getTensorType(sizes, element), seed,
                               b.materializeIndices(sizes));
}

Values RandomUniformOp::decompose(Decomposer &b) {
  return {drawUniform(b, getSeed(), b.getResultSizes(),
                      getType().getElementType())};
}

// Box and Muller's method, from two uniform draws for each element.
Values RandomNormalOp::decompose(Decomposer &b) {
  Expr count = product(b.getResultSizes());
  Value draws =
      drawUniform(b, getSeed(), {count, 2}, getType().getElementType());
  Value normal = b.generate(count, [&](Exprs i) {
    Expr radius = sqrt(-2 * log1p(-b.at(draws, {i[0], 0})));
    return radius * cos(2 * llvm::numbers::pi * b.at(draws, {i[0], 1}));
  });
  return {b.view(normal, b.getResultSizes())};
}

Values FoldSeedOp::decompose(Decomposer &b) {
  Value data = b.materialize(b.wrap(getData()), getType());
  return {rt::FoldSeedOp::create(b, getType(), getSeed(), data)};
}

void DropoutOp::checkShapes(ShapeRule &rule) {
  rule.require(getP() >= 0 && getP() <= 1, "'p' is {}, which is outside [0, 1]",
               {getP()});
  rule.requireStorageOrderOf(getX());
  rule.yieldLike(getX());
}

Values DropoutOp::decompose(Decomposer &b) {
  Expr training = getTraining() ? b.wrap(getTraining()) : true;
  Value probability = b.materialize(select(training, getP(), 0.0));
  Expr scale =
      convert(b, select(training, getP() < 1 ? 1 / (1 - getP()) : 0.0, 1.0),
              getType().getElementType());
  return {transformStored(b, getType(), getX(), [&](Values x) {
    Sizes sizes = b.getSizes(x[0]);
    Value keep = rt::KeepMaskOp::create(b, getTensorType(sizes, b.getI1Type()),
                                        getSeed(), probability,
                                        b.materializeIndices(sizes));
    // A product, as in PyTorch, so a dropped NaN still shows.
    return b.map({x[0], keep},
                 [&](Exprs in) { return in[0] * select(in[1], scale, 0); });
  })};
}

LogicalResult DropoutOp::buildVjp(ReverseSweep &sweep) {
  sweep.accumulate(getX(),
                   DropoutOp::create(sweep.getEmitter(), getX().getType(),
                                     sweep.lookup(*this), getSeed(),
                                     getTraining(), getP()));
  return success();
}

OpFoldResult DropoutOp::fold(FoldAdaptor) {
  bool isOff =
      getP() == 0 || (getTraining() && matchPattern(getTraining(), m_Zero()));
  return isOff && getX().getType() == getType() ? getX() : Value();
}

void RreluWithNoiseOp::checkShapes(ShapeRule &rule) {
  rule.require(getLower() <= getUpper(), "'lower' {} exceeds 'upper' {}",
               {getLower(), getUpper()});
  rule.yieldLike(getX());
  rule.yieldLike(getX());
}

Values RreluWithNoiseOp::decompose(Decomposer &b) {
  Value noise =
      transformStored(b, getNoise().getType(), getX(), [&](Values stored) {
        if (getTraining())
          stored.push_back(drawUniform(b, getSeed(), b.getSizes(stored[0]),
                                       getElementType(getX())));
        return b.map(stored, [&](Exprs in) {
          Expr fraction = getTraining() ? in[1] : like(in[0], 0.5);
          return select(in[0] > 0, 1,
                        getLower() + (getUpper() - getLower()) * fraction);
        });
      });
  return {mapStored(b, getResult().getType(), {getX(), noise},
                    [](Exprs in) { return in[0] * in[1]; }),
          noise};
}

void SgradDialect::addRandomOps() {
  addOps<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Ops/RandomOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/RandomOps.cpp.inc"
