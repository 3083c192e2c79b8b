//===- TapeRules.cpp - Differentiating a loop's tape ----------------------===//
//
// The cotangent of a tape is a tape of the same length, so pushing and popping
// are each other's gradients. For each value that has a gradient, it holds the
// cotangent and then whether that was reached.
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

static Type getCotangentType(Type type) {
  auto tape = dyn_cast<TapeType>(type);
  if (!tape)
    return type;
  SmallVector<Type> types;
  for (Type saved : llvm::make_filter_range(tape.getSaved(), isDifferentiable))
    types.append(
        {getCotangentType(saved), IntegerType::get(type.getContext(), 1)});
  return TapeType::get(type.getContext(), types);
}

/// Takes one iteration's values from each tape, and gives those of a new one.
using Combine = function_ref<Values(ArrayRef<Values>)>;

/// Empties `tapes` onto a new one, which is therefore in reverse order.
static Value drain(Emitter &b, ValueRange tapes, Type type, Combine combine) {
  Value length = rt::TapeLengthOp::create(b, b.getIndexType(), tapes.front());
  Values carried = tapes, bounds = b.materializeIndices({0, 1});
  carried.push_back(rt::EmptyTapeOp::create(b, type));
  auto loop = scf::ForOp::create(b, bounds[0], length, bounds[1], carried);

  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  SmallVector<Values> popped;
  Values next;
  for (Value tape : loop.getRegionIterArgs().drop_back()) {
    rt::PopOp pop = buildPop(b, tape);
    next.push_back(pop.getRest());
    popped.emplace_back(pop.getValues());
  }
  next.push_back(rt::PushOp::create(b, type, loop.getRegionIterArgs().back(),
                                    combine(popped)));
  scf::YieldOp::create(b, next);
  return loop.getResults().back();
}

/// Combines tapes of one length into one of `type`.
static Value zipTapes(Emitter &b, ValueRange tapes, Type type,
                      Combine combine) {
  return drain(b, drain(b, tapes, type, combine), type,
               [](ArrayRef<Values> popped) { return popped.front(); });
}

static bool hasGradient(Value value) {
  return isDifferentiable(value.getType());
}

Value buildZeroTape(Emitter &b, Value tape) {
  return zipTapes(b, tape, tape.getType(), [&](ArrayRef<Values> popped) {
    Values zeros;
    for (Value saved : popped.front())
      zeros.push_back(hasGradient(saved) ? buildZerosLike(b, saved) : saved);
    return zeros;
  });
}

Value buildZeroCotangent(Emitter &b, Value value) {
  if (!isa<TapeType>(value.getType()))
    return buildZerosLike(b, value);
  Type type = getCotangentType(value.getType());
  return zipTapes(b, value, type, [&](ArrayRef<Values> popped) {
    Values zeros;
    for (Value saved : llvm::make_filter_range(popped.front(), hasGradient))
      zeros.append({buildZeroCotangent(b, saved), b.materialize(false)});
    return zeros;
  });
}

Value addTapeCotangents(Emitter &b, Value lhs, Value rhs) {
  return zipTapes(b, {lhs, rhs}, lhs.getType(), [&](ArrayRef<Values> popped) {
    Values sums;
    for (auto [left, right] : llvm::zip_equal(popped[0], popped[1]))
      sums.push_back(hasGradient(left)
                         ? addGradients(b, left, right)
                         : b.materialize(b.wrap(left) || b.wrap(right)));
    return sums;
  });
}

LogicalResult rt::PushOp::buildVjp(ReverseSweep &sweep) {
  Emitter &b = sweep.getEmitter();
  PopOp pop = buildPop(b, sweep.getCotangent(getResult()));
  sweep.accumulate(getTape(), pop.getRest());
  ValueRange popped = pop.getValues();
  for (Value value : llvm::make_filter_range(getValues(), hasGradient)) {
    sweep.accumulate(value, popped[0], b.wrap(popped[1]));
    popped = popped.drop_front(2);
  }
  return success();
}

LogicalResult rt::PopOp::buildVjp(ReverseSweep &sweep) {
  Emitter &b = sweep.getEmitter();
  Values pushed;
  for (Value value : llvm::make_filter_range(getValues(), hasGradient))
    pushed.append(
        {sweep.getCotangent(value), b.materialize(sweep.isReached(value))});
  Value rest = sweep.getCotangent(getRest());
  sweep.accumulate(getTape(), PushOp::create(b, rest.getType(), rest, pushed));
  return success();
}

} // namespace sgrad
