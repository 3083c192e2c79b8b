//===- Ordering.cpp - argsort and cumsum ----------------------------------===//

#include "OpSupport.h"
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
  int64_t dim = rule.getDim(getDim(), getX());
  Sizes sizes = rule.getSizes(getX());
  if (getCount() && !rule.failed()) {
    Expr count = rule.getScalar(getCount());
    rule.require(count >= 0 && count <= sizes[dim],
                 "cannot select {} elements from dimension {}, of size {}",
                 {count, dim, sizes[dim]});
    sizes[dim] = count;
  }
  rule.yield(sizes, 0, IntegerType::get(getContext(), 64));
}

/// An i32 or an i64 whose low bits, read without a sign, are in the order of
/// `x`.
static Value getSortKey(Emitter &b, Expr x, bool descending) {
  Type type = x.getValue().getType();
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
  return width >= 32 ? key : arith::ExtUIOp::create(b, b.getI32Type(), key);
}

Values ArgsortOp::decompose(Decomposer &b) {
  int64_t dim = normalizeDim(getDim(), getX()), rank = getRank(getX());
  // The sorted dimension goes last, and comes back afterwards.
  auto order = llvm::to_vector(llvm::seq(rank));
  std::swap(order[dim], order.back());
  Value keys = b.map(b.transpose(getX(), order), [&](Exprs in) {
    return b.wrap(getSortKey(b, in[0], getDescending()));
  });
  Sizes sizes = b.getSizes(keys);
  Expr rows = product(Exprs(sizes).drop_back()),
       count = b.getResultSizes()[dim];
  Value positions = rt::OrderOp::create(
      b, getTensorType({rows, count}, b.getI64Type()),
      b.view(keys, {rows, sizes.back()}), b.materialize(count),
      getBitWidth(getElementType(getX())));
  return {
      b.transpose(b.view(positions, replaceAt(sizes, rank - 1, count)), order)};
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
