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
#include "Packs.h"
#include "Policy.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <numeric>

using namespace mlir;

namespace sgrad {

void buildIf(Emitter &b, Expr condition, function_ref<void()> build) {
  if (condition.is(false))
    return;
  OpBuilder::InsertionGuard guard(b);
  if (!condition.is(true))
    b.setInsertionPointToStart(
        scf::IfOp::create(b, b.materialize(condition), /*withElseRegion=*/false)
            .thenBlock());
  build();
}

void ElementTasks::forEachThread(Exprs sizes, Expr cost,
                                 function_ref<void(Exprs)> body) {
  Expr threads = countPoints(sizes);
  OpBuilder::InsertionGuard guard(b);
  // A thread's range has one task at most.
  Range tasks = enterKernel(threads, threads * cost);
  buildIf(b, tasks.begin < tasks.end, [&] {
    Exprs inner = sizes.drop_while([](Expr size) { return size.is(1); });
    body(join({Sizes(sizes.size() - inner.size(), 0),
               delinearize(tasks.begin, inner)}));
  });
}

ElementTasks::Pack ElementTasks::choosePack(Exprs lengths) const {
  int64_t length = maxPack;
  for (Expr size : lengths)
    length = std::gcd(length, size.getInteger().value_or(0));
  Expr divides = true;
  for (Expr size : lengths)
    if (length > 1 && size.getValue() && !isMultiple(size.getValue(), length))
      divides = divides && size % length == 0;
  return {length, select(divides, length, 1)};
}

void ElementTasks::forEachInPack(Exprs at, Pack pack, Expr count,
                                 function_ref<void(Exprs)> body) {
  if (pack.length == 1)
    return body(at);
  Expr isWhole = count == pack.length;
  fold(Range{at.back(), at.back() + count}, Sizes(at.drop_back()), {},
       [&](Exprs point, ValueRange) {
         body(point);
         return Values();
       });
  auto loop = cast<scf::ForOp>(*std::prev(b.getInsertionPoint()));
  packLoop(loop, loop, pack.length, isWhole);
}

void ElementTasks::forEachInLanes(Exprs sizes, Expr lanes, Expr cost,
                                  function_ref<void(Exprs, Expr)> body) {
  // A single loop may end in a shorter pack, as no row has to start after it.
  Expr last = sizes.back();
  Pack pack = choosePack(last);
  bool hasRest = sizes.size() == 1 && !pack.step.is(maxPack);
  if (hasRest)
    pack = {maxPack, maxPack};
  forEachThread(join({sizes.drop_back(), ceilDiv(last, pack.step), lanes}),
                cost * pack.step, [&](Exprs thread) {
                  Sizes at(thread.drop_back());
                  at.back() = at.back() * pack.step;
                  forEachInPack(
                      at, pack,
                      hasRest ? min(last - at.back(), pack.step) : pack.step,
                      [&](Exprs point) { body(point, thread.back()); });
                });
}

void ElementTasks::forEach(Exprs sizes, Expr cost,
                           function_ref<void(Exprs)> body) {
  if (sizes.empty())
    return forEachThread(sizes, cost, body);
  forEachInLanes(sizes, 1, cost, [&](Exprs point, Expr) { body(point); });
}

Values ElementTasks::foldShare(Share share, Expr count, ValueRange state,
                               function_ref<Values(Expr, ValueRange)> step) {
  // Counted, so that LLVM can unroll it and overlap the loads.
  Expr rounds = (count % share.stride).is(0)
                    ? count / share.stride
                    : ceilDiv(max(count - share.first, 0), share.stride);
  Values results = fold(rounds, state, [&](Exprs round, ValueRange carried) {
    return step(share.first + round[0] * share.stride, carried);
  });
  unroll(&*std::prev(b.getInsertionPoint()), policy::gpu::kLoadsInFlight);
  return results;
}

Expr ElementTasks::countLanes(Expr length) const {
  Expr packs = length / choosePack(length).step, lanes = 1;
  for (int64_t more = 2; more <= policy::gpu::kWarpSize; more *= 2)
    lanes = select(packs >= more * policy::gpu::kMinPacksPerLane, more, lanes);
  return lanes;
}

Value ElementTasks::addUpLanes(const ReductionNest &nest, Value total,
                               Expr lanes) {
  for (int64_t distance = 1; distance < policy::gpu::kWarpSize; distance *= 2)
    if (Expr exists = lanes > distance; !exists.is(false)) {
      // In a smaller group, a lane exchanges with itself.
      Values operands =
          b.materializeIndices({select(exists, distance, 0), lanes});
      Value other = rt::ExchangeOp::create(b, total.getType(), total,
                                           operands[0], operands[1]);
      total = b.materialize(
          select(exists, b.wrap(nest.combine(total, other)), b.wrap(total)));
    }
  return total;
}

Value ElementTasks::reduceInGroup(const ReductionNest &nest, Exprs output,
                                  Expr lanes, Share share) {
  Pack pack = nest.isAcrossRows ? Pack{1, 1} : choosePack(nest.reduced.back());
  Expr isWhole = pack.step == pack.length;
  auto addTerm = [&](Exprs at, ValueRange sum) {
    return Values{nest.combine(sum[0], nest.getTerm(output, at))};
  };
  scf::ForOp inPack;
  Values total =
      foldShare(share, countPoints(nest.reduced) / pack.step, nest.neutral,
                [&](Expr index, ValueRange sum) {
                  Sizes at = delinearize(index * pack.step, nest.reduced);
                  if (pack.length == 1)
                    return addTerm(at, sum);
                  Expr first = at.pop_back_val();
                  Values next =
                      fold(Range{first, first + pack.step}, at, sum, addTerm);
                  inPack = next[0].getDefiningOp<scf::ForOp>();
                  return next;
                });
  // Outside the loop over the packs, the choice does not part their loads.
  if (inPack)
    total = packLoop(inPack, total[0].getDefiningOp(), pack.length, isWhole);
  return addUpLanes(nest, total[0], lanes);
}

void ElementTasks::reduce(const ReductionNest &nest) {
  using namespace policy::gpu;
  Expr outputs = countPoints(nest.parallel), terms = countPoints(nest.reduced);
  // Across rows, neighbouring outputs read neighbouring terms by themselves.
  // There, lanes serve only to spare a small sum its second launch.
  Expr lanes = countLanes(terms);
  if (nest.isAcrossRows)
    lanes = select(terms <= kMaxTermsAtOnce * lanes &&
                       outputs * lanes <= kReductionTasks,
                   lanes, 1);
  Expr wanted = ceilDiv(kReductionTasks, max(outputs * lanes, 1));
  Expr most = select(outputs * lanes < kWarpSize, kMaxNarrowChunks, kMaxChunks);
  Expr chunks =
      select(terms <= kMaxTermsAtOnce * lanes, 1,
             min(min(wanted, terms / (lanes * kMinTermsPerTask)), most));

  Sizes sizes{select(chunks > 1, outputs, 0), chunks};
  FlatBuffer partials;
  if (!chunks.is(1))
    partials = FlatBuffer(b, memref::AllocOp::create(b, b.getMixed(sizes),
                                                     nest.neutral.getType()));
  Expr threads = chunks * lanes, cost = terms / threads * nest.cost;
  auto reduceChunk = [&](Expr chunk, Exprs output, Expr lane) {
    Value total =
        reduceInGroup(nest, output, lanes, {chunk * lanes + lane, threads});
    buildIf(b, lane == 0 && chunks == 1, [&] { nest.finish(output, total); });
    buildIf(b, lane == 0 && chunks > 1, [&] {
      partials.store(b, {linearize(output, nest.parallel), chunk}, total);
    });
  };
  if (nest.isAcrossRows)
    forEachInLanes(join({chunks, nest.parallel}), lanes, cost,
                   [&](Exprs i, Expr lane) {
                     reduceChunk(i.front(), i.drop_front(), lane);
                   });
  else
    forEachThread({chunks, outputs, lanes}, cost, [&](Exprs i) {
      reduceChunk(i[0], delinearize(i[1], nest.parallel), i[2]);
    });
  if (chunks.is(1))
    return;

  forEachThread({sizes[0], kWarpSize}, chunks / kWarpSize, [&](Exprs i) {
    Values share = foldShare(
        {i[1], kWarpSize}, chunks, nest.neutral,
        [&](Expr chunk, ValueRange sum) {
          return Values{nest.combine(sum[0], partials.load(b, {i[0], chunk}))};
        });
    Value total = addUpLanes(nest, share[0], kWarpSize);
    buildIf(b, i[1] == 0,
            [&] { nest.finish(delinearize(i[0], nest.parallel), total); });
  });
}

} // namespace sgrad
