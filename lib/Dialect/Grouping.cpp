//===- Grouping.cpp - The positions of a list, by index -------------------===//

#include "SparseGrad/Dialect/Grouping.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"

using namespace mlir;

namespace sgrad {

bool Grouping::isSorted(Value indices) {
  auto coordinates = indices.getDefiningOp<rt::CoordinatesOp>();
  return coordinates && coordinates.getLevel() == 0;
}

Grouping::Grouping(Emitter &b, Value indices, Expr size) : indices(indices) {
  Type list = RankedTensorType::get(ShapedType::kDynamic, b.getI32Type());
  auto op = rt::GroupOp::create(b, list, list, indices, b.materialize(size),
                                isSorted(indices));
  order = op.getSorted() ? Value() : op.getOrder();
  offsets = op.getOffsets();
}

static Expr readIndex(Emitter &b, Value list, Expr at, Expr guard) {
  return convert(b, b.read(list, at, guard), b.getIndexType());
}

Expr Grouping::getBegin(Emitter &b, Expr index, Expr guard) const {
  return readIndex(b, offsets, index, guard);
}

Expr Grouping::getPosition(Emitter &b, Expr slot, Expr guard) const {
  return order ? readIndex(b, order, slot, guard) : select(guard, slot, 0);
}

Expr Grouping::getIndex(Emitter &b, Expr slot, Expr guard) const {
  return readIndex(b, indices, getPosition(b, slot, guard), guard);
}

Value Grouping::sort(Emitter &b, Value list) const {
  if (!order)
    return list;
  return b.generate(b.getSizes(list), [&](Exprs i) {
    return b.read(list, replaceAt(i, 0, getPosition(b, i[0])));
  });
}

Value Grouping::getSlots(Emitter &b) const {
  Expr count = b.getSize(indices, 0);
  Value slots = b.generate(
      count, [&](Exprs slot) { return convert(b, slot[0], b.getI32Type()); });
  return b.scatter(order, slots, count);
}

} // namespace sgrad
