//===- Loops.cpp - Loops that index notation cannot write -----------------===//

#include "Loops.h"
#include "Export.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace sgrad {

Value foldRange(Emitter &b, Expr begin, Expr end, Value initial,
                function_ref<Value(Expr, Value)> step) {
  Values bounds = b.materializeIndices({begin, end, 1});
  auto loop = scf::ForOp::create(b, bounds[0], bounds[1], bounds[2], initial);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  scf::YieldOp::create(
      b, step(b.wrap(loop.getInductionVar()), loop.getRegionIterArg(0)));
  return loop.getResult(0);
}

Value foldSpace(Emitter &b, Exprs space, Value initial,
                function_ref<Value(Exprs, Value)> step) {
  if (space.empty())
    return step({}, initial);
  return foldRange(b, 0, space.front(), initial, [&](Expr outer, Value row) {
    return foldSpace(b, space.drop_front(), row, [&](Exprs inner, Value value) {
      return step(join({outer, inner}), value);
    });
  });
}

Value updateAt(Emitter &b, Value tensor, Exprs indices,
               function_ref<Expr(Expr)> update) {
  Value element =
      b.materialize(update(b.read(tensor, indices)), getElementType(tensor));
  return tensor::InsertOp::create(b, element, tensor,
                                  b.materializeIndices(indices));
}

Value buildIf(Emitter &b, Expr condition, Value otherwise,
              function_ref<Value()> build) {
  auto branch =
      scf::IfOp::create(b, otherwise.getType(), b.materialize(condition),
                        /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(b, build());
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, otherwise);
  return branch.getResult(0);
}

Expr countBelow(Emitter &b, Value sorted, Expr key) {
  Values bounds = b.materializeIndices({0, b.getSize(sorted, 0)});
  TypeRange types = ValueRange(bounds).getTypes();
  auto search = scf::WhileOp::create(b, types, bounds, nullptr, nullptr);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(search.getBeforeBody());
  Sizes range = b.wrap(search.getBeforeArguments());
  scf::ConditionOp::create(b, b.materialize(range[0] < range[1]),
                           search.getBeforeArguments());
  b.setInsertionPointToStart(search.getAfterBody());
  range = b.wrap(search.getAfterArguments());
  Expr middle = (range[0] + range[1]) / 2;
  Expr isBelow = b.read(sorted, middle) < key;
  scf::YieldOp::create(
      b, b.materializeIndices({select(isBelow, middle + 1, range[0]),
                               select(isBelow, range[1], middle)}));
  return b.wrap(search.getResult(0));
}

/// Merges the two runs of `width` that start at `begin`, from row `from` of the
/// positions `rows` into the other row.
static Value mergeRuns(Emitter &b, Value keys, Value rows, Expr from,
                       Expr begin, Expr width) {
  Expr middle = min(begin + width, b.getSize(keys, 0));
  Expr end = min(middle + width, b.getSize(keys, 0));
  Values bounds = b.materializeIndices({begin, end, 1});
  auto loop = scf::ForOp::create(b, bounds[0], bounds[1], bounds[2],
                                 ValueRange{rows, bounds[0]});
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  rows = loop.getRegionIterArg(0);
  Expr next = b.wrap(loop.getInductionVar());
  Expr left = b.wrap(loop.getRegionIterArg(1)), right = middle + next - left;
  Expr first = b.read(rows, {from, min(left, end - 1)});
  Expr second = b.read(rows, {from, min(right, end - 1)});
  Value firstKey = b.read(keys, first).getValue();
  Expr isInOrder = b.wrap(arith::CmpIOp::create(
      b, arith::CmpIPredicate::ule, firstKey, b.read(keys, second).getValue()));
  Expr takesLeft = left < middle && (right >= end || isInOrder);
  rows = updateAt(b, rows, {1 - from, next},
                  [&](Expr) { return select(takesLeft, first, second); });
  scf::YieldOp::create(
      b, ValueRange{rows, b.materialize(select(takesLeft, left + 1, left))});
  return loop.getResult(0);
}

// `sparse_tensor.sort` is not lowered together with the sparsifier's library.
Value sortPositions(Emitter &b, Value keys) {
  Expr count = b.getSize(keys, 0);
  Value isSorted =
      b.reduce(Combiner::Min, {}, max(count - 1, 0), [&](Exprs, Exprs i) {
        Expr key = b.read(keys, i[0]);
        return key >= 0 && key <= b.read(keys, i[0] + 1);
      });
  Expr zeros = b.wrap(math::CountLeadingZerosOp::create(
      b, b.materialize(count - 1, b.getI64Type())));
  Expr passes =
      convert(b, select(b.read(isSorted, {}), 0, 64 - zeros), b.getIndexType());
  Value unsorted =
      b.generate({2, count}, [&](Exprs i) { return asI64(b, i[1]); });
  Value sorted = foldRange(b, 0, passes, unsorted, [&](Expr pass, Value rows) {
    Expr width =
        b.wrap(arith::ShLIOp::create(b, b.materialize(1), pass.getValue()));
    return foldRange(
        b, 0, ceilDiv(count, 2 * width), rows, [&](Expr run, Value soFar) {
          return mergeRuns(b, keys, soFar, pass % 2, 2 * run * width, width);
        });
  });
  return b.generate(
      count, [&](Exprs i) { return b.read(sorted, {passes % 2, i[0]}); });
}

Value sumPrefixes(Emitter &b, Value list) {
  Expr count = b.getSize(list, 0);
  Value column = b.view(list, {1, count, 1});
  return b.view(rt::PrefixSumOp::create(b, column.getType(), column), count);
}

Value copyToBuffer(Emitter &b, Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  Value buffer = memref::AllocOp::create(b, b.getMixed(b.getSizes(tensor)),
                                         type.getElementType());
  buffer = b.createOrFold<memref::CastOp>(
      MemRefType::get(type.getShape(), type.getElementType()), buffer);
  bufferization::MaterializeInDestinationOp::create(
      b, Type(), tensor, buffer, /*restrict=*/false, /*writable=*/true);
  return buffer;
}

Value adoptBuffer(Emitter &b, Value buffer) {
  return bufferization::ToTensorOp::create(
      b, memref::getTensorTypeFromMemRefType(buffer.getType()), buffer,
      /*restrict=*/true);
}

} // namespace sgrad
