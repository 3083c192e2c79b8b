//===- Ordering.cpp - argsort and cumsum ----------------------------------===//

#include "OpSupport.h"
#include "SparseGrad/Dialect/Grouping.h"
#include "SparseGrad/Dialect/Ops/ReductionOps.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace sgrad {

/// The sizes before, along and after `dim`, each as one.
static Sizes getSizesAround(Exprs sizes, int64_t dim) {
  return {product(sizes.take_front(dim)), sizes[dim],
          product(sizes.drop_front(dim + 1))};
}

void ArgsortOp::checkShapes(ShapeRule &rule) {
  rule.getDim(getDim(), getX());
  rule.yield(rule.getSizes(getX()), 0, IntegerType::get(getContext(), 64));
}

/// An i64 whose low bits, read without a sign, are in the order of `x`.
static Value getSortKey(Emitter &b, Expr x, bool descending) {
  Type type = x.getValue().getType(), i64 = b.getI64Type();
  unsigned width = getBitWidth(type);
  Type integer = b.getIntegerType(width);
  auto constant = [&](const APInt &bits) {
    return arith::ConstantOp::create(b, b.getIntegerAttr(integer, bits));
  };
  Value ones = constant(APInt::getAllOnes(width));
  // An i1 has no sign.
  Value flipped =
      constant(width == 1 ? APInt(1, 0) : APInt::getSignMask(width));
  Value key;
  if (type.isFloat()) {
    key = arith::BitcastOp::create(b, integer,
                                   b.materialize(select(x == 0, 0, x)));
    flipped = arith::SelectOp::create(b, b.materialize(x < 0), ones, flipped);
  } else {
    key = b.materialize(x, integer);
  }
  key = arith::XOrIOp::create(b, key, flipped);
  key = arith::SelectOp::create(b, b.materialize(x != x), ones, key);
  if (descending)
    key = arith::XOrIOp::create(b, key, ones);
  return width == 64 ? key : arith::ExtUIOp::create(b, i64, key);
}

// A radix sort of all elements at once, whose last digit is the element's row.
Values ArgsortOp::decompose(Decomposer &b) {
  constexpr unsigned kDigitBits = 11;
  constexpr int64_t kDigits = 1 << kDigitBits;
  Type i64 = b.getI64Type();
  Exprs sizes = b.getResultSizes();
  Sizes around = getSizesAround(sizes, normalizeDim(getDim(), getX()));
  Expr count = product(sizes), length = around[1], inner = around[2];
  if (count.is(0))
    return {b.empty(sizes, i64)};

  Value keys = b.map(b.view(getX(), count), [&](Exprs in) {
    return b.wrap(getSortKey(b, in[0], getDescending()));
  });
  Value order =
      b.generate(count, [&](Exprs i) { return convert(b, i[0], i64); });
  auto sortBy = [&](Expr size, function_ref<Expr(Expr)> getDigit) {
    Value digits = b.map(order, [&](Exprs in) { return getDigit(in[0]); });
    order = Grouping(b, digits, size).sort(b, order);
  };
  for (unsigned shift = 0; shift < getBitWidth(getElementType(getX()));
       shift += kDigitBits)
    sortBy(kDigits, [&](Expr position) {
      Value high = arith::ShRUIOp::create(
          b, b.materialize(b.read(keys, position)), b.materialize(shift, i64));
      return b.wrap(
          arith::AndIOp::create(b, high, b.materialize(kDigits - 1, i64)));
    });
  if (Expr rows = around[0] * inner; !rows.is(1))
    sortBy(rows, [&](Expr position) {
      return like(position,
                  position / (length * inner) * inner + position % inner);
    });

  Value sorted = b.view(order, {around[0], inner, length});
  Value result = b.generate(around, [&](Exprs i) {
    Expr position = b.at(sorted, {i[0], i[2], i[1]});
    return like(position, position / inner % length);
  });
  return {b.view(result, sizes)};
}

void CumsumOp::checkShapes(ShapeRule &rule) {
  rule.getDim(getDim(), getX());
  rule.require(!getElementType(getX()).isInteger(1), "cannot sum i1");
  rule.yieldLike(getX());
}

Values CumsumOp::decompose(Decomposer &b) {
  Exprs sizes = b.getResultSizes();
  Value x =
      b.view(getX(), getSizesAround(sizes, normalizeDim(getDim(), getX())));
  return {
      b.view(rt::PrefixSumOp::create(b, x.getType(), x, getReverse()), sizes)};
}

LogicalResult CumsumOp::buildVjp(ReverseSweep &sweep) {
  sweep.accumulate(
      getX(), CumsumOp::create(sweep.getEmitter(), getX().getType(),
                               sweep.lookup(*this), getDim(), !getReverse()));
  return success();
}

} // namespace sgrad
