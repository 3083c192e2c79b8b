//===- ElementTasks.cpp - Tasks of a GPU ----------------------------------===//
//
// In a reduction, an output's terms, counted through all reduced loops, are
// dealt out in turn to the lanes of one or more groups, so neighbouring threads
// read neighbouring terms. A group adds up its lanes by shuffles. If an output
// has several groups, its *chunks*, a second kernel adds those up with one
// warp. The order of the sum follows from the sizes alone.
//
//===----------------------------------------------------------------------===//

#include "ElementTasks.h"
#include "Policy.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace sgrad {

void ElementTasks::forEach(Exprs sizes, Expr cost,
                           function_ref<void(Exprs)> body) {
  Expr points = countPoints(sizes);
  OpBuilder::InsertionGuard guard(b);
  fold(enterKernel(points, points * cost), {}, {}, [&](Exprs task, ValueRange) {
    body(delinearize(task[0], sizes));
    return Values();
  });
}

static void buildIf(Emitter &b, Expr condition, function_ref<void()> build) {
  if (condition.is(false))
    return;
  OpBuilder::InsertionGuard guard(b);
  if (!condition.is(true))
    b.setInsertionPointToStart(
        scf::IfOp::create(b, b.materialize(condition), /*withElseRegion=*/false)
            .thenBlock());
  build();
}

/// Gives each of a group's `lanes` the total of all of them, where this one
/// takes every `step`th of `count` terms from `first` on.
Value ElementTasks::reduceInGroup(const ReductionNest &nest, Expr lanes,
                                  Expr first, Expr step, Expr count,
                                  function_ref<Value(Expr)> getTerm) {
  // Counted, so that LLVM can unroll it and overlap the loads.
  Value total = fold(ceilDiv(max(count - first, 0), step), nest.neutral,
                     [&](Exprs round, ValueRange sum) {
                       return Values{nest.combine(
                           sum[0], getTerm(first + round[0] * step))};
                     })
                    .front();
  IntegerAttr factor = b.getI32IntegerAttr(policy::gpu::kLoadsInFlight);
  annotate(total.getDefiningOp(), {},
           LLVM::LoopUnrollAttr::get(b.getContext(), {}, factor, {}, {}, {}, {},
                                     {}));
  for (int64_t distance = 1; distance < policy::gpu::kWarpSize; distance *= 2) {
    Expr exists = lanes > distance;
    if (exists.is(false))
      break;
    // In a smaller group, a lane exchanges with itself.
    Values operands =
        b.materializeIndices({select(exists, distance, 0), lanes});
    Value other = rt::ExchangeOp::create(b, total.getType(), total, operands[0],
                                         operands[1]);
    total = b.materialize(
        select(exists, b.wrap(nest.combine(total, other)), b.wrap(total)));
  }
  return total;
}

void ElementTasks::reduce(const ReductionNest &nest) {
  using namespace policy::gpu;
  Expr outputs = countPoints(nest.parallel), terms = countPoints(nest.reduced);
  Expr lanes = select(terms < kMinTermsPerTask, 1,
                      select(terms < kMinTermsForWarp, kGroupLanes, kWarpSize));
  // Neighbouring outputs then read neighbouring terms by themselves.
  if (nest.isAcrossRows)
    lanes = select(outputs >= kWarpSize && terms > kMaxTermsAtOnce * kWarpSize,
                   1, select(outputs * lanes > kReductionTasks, 1, lanes));
  Expr wanted = ceilDiv(kReductionTasks, max(outputs * lanes, 1));
  Expr chunks =
      select(terms <= kMaxTermsAtOnce * lanes, 1,
             min(min(wanted, terms / (lanes * kMinTermsPerTask)), kMaxChunks));

  Sizes sizes{select(chunks > 1, outputs, 0), chunks};
  FlatBuffer partials;
  if (!chunks.is(1))
    partials = FlatBuffer(b, memref::AllocOp::create(b, b.getMixed(sizes),
                                                     nest.neutral.getType()));
  Sizes tasks{chunks, outputs, lanes};
  Expr threads = chunks * lanes;
  forEach(countPoints(tasks), terms / threads * nest.cost, [&](Exprs task) {
    Sizes i = delinearize(task[0], tasks);
    Sizes output = delinearize(i[1], nest.parallel);
    Value total = reduceInGroup(
        nest, lanes, i[0] * lanes + i[2], threads, terms, [&](Expr term) {
          return nest.getTerm(output, delinearize(term, nest.reduced));
        });
    buildIf(b, i[2] == 0 && chunks == 1, [&] { nest.finish(output, total); });
    buildIf(b, i[2] == 0 && chunks > 1,
            [&] { partials.store(b, {i[1], i[0]}, total); });
  });
  if (chunks.is(1))
    return;

  forEach(sizes[0] * kWarpSize, chunks / kWarpSize, [&](Exprs task) {
    Expr output = task[0] / kWarpSize, lane = task[0] % kWarpSize;
    Value total = reduceInGroup(
        nest, kWarpSize, lane, kWarpSize, chunks,
        [&](Expr chunk) { return partials.load(b, {output, chunk}); });
    buildIf(b, lane == 0,
            [&] { nest.finish(delinearize(output, nest.parallel), total); });
  });
}

} // namespace sgrad
