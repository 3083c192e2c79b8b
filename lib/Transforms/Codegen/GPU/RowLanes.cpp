//===- RowLanes.cpp - One launch for nests over the same rows -------------===//
//
// A group of up to 32 lanes takes one row through all the nests, with a barrier
// between them. The row stays in the first-level cache meanwhile.
//
//===----------------------------------------------------------------------===//

#include "RowLanes.h"
#include "Analysis/BufferAccesses.h"
#include "Codegen/GenerateLoops.h"
#include "Codegen/NestEmitter.h"
#include "Codegen/RowGroup.h"
#include "ElementTasks.h"
#include "Epilogues.h"
#include "PassSupport.h"
#include "Policy.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include <deque>

using namespace mlir;

namespace sgrad {

namespace {
/// Where a thread is.
struct Lane {
  Expr row, index, count;
};

/// One of the nests. It builds the part of its op that falls to `lane`.
class RowMember : public ElementTasks {
public:
  RowMember(Emitter &b, const LoopNest &nest, unsigned depth, const Lane &lane,
            NestEmitter::Buffers &buffers);

  Expr countRows() const { return countPoints(rows); }
  void emit() {
    buildIf(b, lane.row < countRows(), [&] { emitter.emit(schedule); });
  }

private:
  void forEach(Exprs sizes, Expr cost, function_ref<void(Exprs)> body) override;
  void reduce(const ReductionNest &nest) override;

  Schedule schedule;
  const Lane &lane;
  /// The sizes of the output, in two parts.
  Sizes rows, inRow;
  /// How many loops count the rows, unless one loop runs on into a row.
  std::optional<size_t> numRowLoops;
  NestEmitter emitter;
};
} // namespace

RowMember::RowMember(Emitter &b, const LoopNest &nest, unsigned depth,
                     const Lane &lane, NestEmitter::Buffers &buffers)
    : ElementTasks(b, scheduleForGpu(nest).maxPack),
      schedule(scheduleForGpu(nest)), lane(lane),
      emitter(b, nest, Target::get(/*cuda=*/true), *this, buffers) {
  AffineMap output = nest.op.getIndexingMapsArray().back();
  Sizes sizes = evaluate(output, getLoopSizes(b, nest.op));
  rows.assign(sizes.begin(), sizes.begin() + depth);
  inRow.assign(sizes.begin() + depth, sizes.end());
  auto countsRows = [&](unsigned dim) {
    return *output.getResultPosition(b.getAffineDimExpr(dim)) < depth;
  };
  if (llvm::all_of(nest.parallel, [&](LoopNest::Loop loop) {
        return countsRows(loop.first) == countsRows(loop.dim);
      }))
    numRowLoops = llvm::count_if(nest.parallel, [&](LoopNest::Loop loop) {
      return countsRows(loop.dim);
    });
}

void RowMember::forEach(Exprs sizes, Expr, function_ref<void(Exprs)> body) {
  Expr width = countPoints(inRow);
  if (width.is(1))
    return buildIf(b, lane.index == 0,
                   [&] { body(delinearize(lane.row, sizes)); });
  Pack pack = choosePack({width, sizes.back()});
  auto findPoint = [&](Expr column) {
    if (!numRowLoops)
      return delinearize(lane.row * width + column, sizes);
    return join({delinearize(lane.row, sizes.take_front(*numRowLoops)),
                 delinearize(column, sizes.drop_front(*numRowLoops))});
  };
  foldShare({lane.index, lane.count}, width / pack.step, {},
            [&](Expr index, ValueRange) {
              forEachInPack(findPoint(index * pack.step), pack, pack.step,
                            body);
              return Values();
            });
}

/// The group's depth is that of its reductions, so each has one output a row.
void RowMember::reduce(const ReductionNest &nest) {
  Sizes output = delinearize(lane.row, nest.parallel);
  Value total =
      reduceInGroup(nest, output, lane.count, {lane.index, lane.count});
  buildIf(b, lane.index == 0, [&] { nest.finish(output, total); });
}

/// The sizes of the loops of `member` that run along a row.
static Sizes getRowLoops(Emitter &b, const RowGroup &group, Operation *member) {
  return llvm::map_to_vector<4>(
      ArrayRef(group.getNest(member).sizes).drop_front(group.depth),
      [&](OpFoldResult size) { return b.wrapMixed(size); });
}

/// Leaves the members where they are, to be erased.
static void buildKernel(Emitter &b, const RowGroup &group) {
  Lane lane{{}, {}, /*count=*/1};
  NestEmitter::Buffers buffers;
  std::deque<RowMember> members;
  Expr numRows = 0, cost = 0;
  for (Operation *op : group.members) {
    auto nest = cast<linalg::LinalgOp>(op);
    RowMember &member =
        members.emplace_back(b, LoopNest(b, nest), group.depth, lane, buffers);
    Expr length = countPoints(getRowLoops(b, group, op));
    lane.count = max(lane.count, member.countLanes(length));
    numRows = max(numRows, member.countRows());
    cost = cost + length * policy::estimateCost(nest);
  }
  members.front().forEachThread(
      {numRows, lane.count}, cost / lane.count, [&](Exprs thread) {
        lane.row = thread[0];
        lane.index = thread[1];
        for (RowMember &member : members) {
          if (&member != &members.front())
            rt::BarrierOp::create(b, b.materialize(lane.count));
          member.emit();
        }
      });
}

/// Moves the members to a branch that runs if `fits`, and leaves copies of them
/// in the other. Each takes along a fill of its output, which it may absorb.
static void branchOnFit(Emitter &b, const RowGroup &group, Expr fits) {
  auto branch =
      scf::IfOp::create(b, b.materialize(fits), /*withElseRegion=*/true);
  b.setInsertionPoint(branch.elseYield());
  for (Operation *member : group.members) {
    SmallVector<Operation *> ops{member};
    if (Operation *fill = getPreviousEffect(member);
        fill && matchFill(fill) &&
        fill->getOperands().back() == member->getOperands().back())
      ops.insert(ops.begin(), fill);
    for (Operation *op : ops) {
      b.clone(*op);
      op->moveBefore(branch.thenYield());
    }
  }
  b.setInsertionPoint(branch.thenYield());
}

/// Whether the group became a kernel.
static bool fuseInLanes(const RowGroup &group) {
  // A reduction with only elementwise ops on its results is one kernel anyway.
  auto ops = llvm::map_to_vector(group.members, llvm::CastTo<linalg::LinalgOp>);
  if (!group.hasFusion() || countEpilogues(ops) + 1 == ops.size())
    return false;
  Emitter b(*llvm::max_element(group.members, [](auto lhs, auto rhs) {
    return collect(lhs).size() < collect(rhs).size();
  }));
  b.setInsertionPointAfter(group.members.back());
  Expr fits = true;
  for (Operation *member : group.members)
    fits = fits && countPoints(getRowLoops(b, group, member)) <=
                       policy::gpu::kMaxFusedRow;
  if (fits.is(false))
    return false;
  if (!fits.is(true))
    branchOnFit(b, group, fits);
  buildKernel(b, group);
  return true;
}

void fuseRowsInLanes(Operation *root) {
  RowNests nests;
  SmallVector<linalg::LinalgOp> ops = collectNests(root, /*withFills=*/false);
  for (linalg::LinalgOp op : ops) {
    Emitter b(op);
    LoopNest nest(b, op);
    if (!nest.isIrregular && !scheduleForGpu(nest).isAcrossRows &&
        op.getIndexingMapsArray().back().isProjectedPermutation())
      nests.insert({op, RowNest(op)});
  }
  // Erased only at the end, so that no new op has the address of a nest.
  SmallVector<Operation *> fused;
  for (Operation *seed : ops) {
    RowGroup group(nests, seed);
    if (!fuseInLanes(group))
      continue;
    for (Operation *member : group.members)
      nests.erase(member);
    fused.append(group.members);
  }
  for (Operation *op : fused)
    op->erase();
}

} // namespace sgrad
