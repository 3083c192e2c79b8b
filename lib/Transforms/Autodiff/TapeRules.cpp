//===- TapeRules.cpp - Differentiating a loop's tape ----------------------===//
//
// The cotangent of a tape is a tape of the same type and length, so pushing and
// popping are each other's gradients. What has no gradient is kept as it is.
//
//===----------------------------------------------------------------------===//

#include "Rules.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace sgrad {

static rt::PopOp buildPop(Emitter &b, Value tape) {
  auto type = cast<TapeType>(tape.getType());
  return rt::PopOp::create(b, type, type.getSaved(), tape);
}

/// Empties `tapes` onto a new one, which is therefore in reverse order.
static Value drain(Emitter &b, ValueRange tapes,
                   function_ref<Value(ValueRange)> combine) {
  auto type = cast<TapeType>(tapes.front().getType());
  Value length = rt::TapeLengthOp::create(b, b.getIndexType(), tapes.front());
  Values carried = tapes, bounds = b.materializeIndices({0, 1});
  carried.push_back(rt::EmptyTapeOp::create(b, type));
  auto loop = scf::ForOp::create(b, bounds[0], length, bounds[1], carried);

  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  SmallVector<Values> columns(type.getSaved().size());
  Values next;
  for (Value tape : loop.getRegionIterArgs().drop_back()) {
    rt::PopOp pop = buildPop(b, tape);
    next.push_back(pop.getRest());
    for (auto [column, value] : llvm::zip_equal(columns, pop.getValues()))
      column.push_back(value);
  }
  Values combined;
  for (const Values &column : columns)
    combined.push_back(isDifferentiable(column.front().getType())
                           ? combine(column)
                           : column.front());
  next.push_back(
      rt::PushOp::create(b, type, loop.getRegionIterArgs().back(), combined));
  scf::YieldOp::create(b, next);
  return loop.getResults().back();
}

Value zipTapes(Emitter &b, ValueRange tapes,
               function_ref<Value(ValueRange)> combine) {
  return drain(b, drain(b, tapes, combine),
               [](ValueRange column) { return column.front(); });
}

LogicalResult rt::PushOp::buildVjp(ReverseSweep &sweep) {
  PopOp pop = buildPop(sweep.getEmitter(), sweep.getCotangent(getResult()));
  for (auto [operand, gradient] :
       llvm::zip_equal(getOperands(), pop.getResults()))
    sweep.accumulate(operand, gradient);
  return success();
}

LogicalResult rt::PopOp::buildVjp(ReverseSweep &sweep) {
  Values cotangents;
  for (Value value : getValues())
    cotangents.push_back(
        isDifferentiable(value.getType()) ? sweep.getCotangent(value) : value);
  Value rest = sweep.getCotangent(getRest());
  sweep.accumulate(getTape(), PushOp::create(sweep.getEmitter(), rest.getType(),
                                             rest, cotangents));
  return success();
}

} // namespace sgrad
