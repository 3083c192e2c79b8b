//===- Schedule.cpp - How a loop nest runs --------------------------------===//

#include "Schedule.h"
#include "Analysis/LoopDependences.h"
#include "PassSupport.h"
#include "Policy.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/RowForm.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

namespace {
class Scheduler {
public:
  explicit Scheduler(const LoopNest &nest);

  Schedule forCpu();
  Schedule forGpu();

private:
  using Loop = LoopNest::Loop;

  /// A read of a matrix in the body: what picks its row, and its element there.
  struct RowRead {
    LoopDependences::Mask row, element;
  };

  bool gathersRowsAlong(ArrayRef<Loop> loops) const;
  bool isAcrossRows();
  bool isRowLoop();
  bool mayHaveShortRows();
  bool isShortSumInTile();
  int64_t choosePack();
  Schedule scheduleReduction(bool isDotOfRows);

  const LoopNest &nest;
  linalg::LinalgOp op;
  ArrayRef<Loop> parallel, reduced;
  LoopDependences dependences;
  SmallVector<RowRead> rowReads;
};
} // namespace

Scheduler::Scheduler(const LoopNest &nest)
    : nest(nest), op(nest.op), parallel(nest.parallel), reduced(nest.reduced),
      dependences(op) {
  for (rt::ReadOp read : collect<rt::ReadOp>(op))
    if (read.getIndices().size() > 1)
      rowReads.push_back({dependences.get(read.getIndices().front()),
                          dependences.get(read.getIndices().back())});
}

/// Whether the last of `loops` runs along a row that a loaded index picks.
bool Scheduler::gathersRowsAlong(ArrayRef<Loop> loops) const {
  return !loops.empty() && llvm::any_of(rowReads, [&](RowRead read) {
    return read.row & LoopDependences::kLoaded &&
           !(read.element & LoopDependences::kLoaded) &&
           read.element & LoopDependences::getBit(loops.back().dim);
  });
}

/// Whether the last of `loops` is a few whole vectors, such as one head's row.
/// Unrolled, it would leave LLVM only the loop around it to vectorise.
static bool fillsVectors(ArrayRef<LoopNest::Loop> loops) {
  int64_t size = loops.empty() ? 0 : loops.back().size.getInteger().value_or(0);
  return size > 0 && size <= policy::kShortReduction &&
         size % policy::cpu::kNarrowLanes == 0;
}

bool Scheduler::isAcrossRows() {
  if (parallel.empty())
    return false;
  LoopDependences::Mask terms = LoopDependences::getBit(reduced.back().dim);
  for (RowRead read : rowReads)
    if (read.row & terms && !(read.element & terms) &&
        read.element & LoopDependences::getBit(parallel.back().dim))
      return true;
  return llvm::any_of(op.getDpsInputOperands(), [&](OpOperand *input) {
    AffineMap map = op.getMatchingIndexingMap(input);
    if (!nest.isAccessed(input) || !map.isFunctionOfDim(reduced.back().dim))
      return false;
    for (unsigned dim : llvm::reverse(llvm::seq(map.getNumResults())))
      if (op.getShape(input)[dim] != 1)
        return map.getResult(dim) ==
               getAffineDimExpr(parallel.back().dim, op.getContext());
    return false;
  });
}

/// Whether the whole body is a loop whose bounds are the same for all elements
/// of a row.
bool Scheduler::isRowLoop() {
  Block *body = op.getBlock();
  auto loops = body->getOps<scf::ForOp>();
  if (nest.isIrregular || !reduced.empty() || parallel.size() < 2 ||
      !llvm::hasSingleElement(loops) ||
      !llvm::all_of(body->getArguments(),
                    [](Value v) { return v.use_empty(); }))
    return false;
  scf::ForOp loop = *loops.begin();
  LoopDependences::Mask bounds = dependences.get(
      {loop.getLowerBound(), loop.getUpperBound(), loop.getStep()});
  bool isUniform = !(bounds & ~LoopDependences::kLoaded &
                     ~LoopDependences::getBit(parallel.front().dim));
  return isUniform && loop->getNextNode() == body->getTerminator() &&
         llvm::equal(loop.getResults(), body->getTerminator()->getOperands());
}

/// Whether the op calls a vector function along rows of unknown length.
bool Scheduler::mayHaveShortRows() {
  auto isFunction = [](Operation *nested) {
    return isa<math::MathDialect>(nested->getDialect()) &&
           !isa<math::AbsFOp, math::CopySignOp, math::FmaOp>(nested);
  };
  if (nest.isIrregular || !reduced.empty() || parallel.size() != 2 ||
      parallel[1].size.getInteger() || llvm::none_of(collect(op), isFunction))
    return false;
  for (OpOperand &output : op.getDpsInitsMutable())
    if (!nest.isOneRun(&output, parallel[0].dim, parallel[1].first))
      return false;
  return !gathersRowsAlong(parallel);
}

/// A dot product of rows is regrouped at any length, to vectorise.
Schedule Scheduler::scheduleReduction(bool isDotOfRows) {
  int64_t terms =
      product(LoopNest::getSizes(reduced)).getInteger().value_or(INT64_MAX);
  if (op.getNumDpsInits() != 1 || nest.isIrregular ||
      (terms <= policy::kShortReduction && !isDotOfRows) || !getCombiner(op, 0))
    return {};
  return {Schedule::Kind::Regrouped,
          /*widensSum=*/!isDotOfRows || terms > policy::kShortDot,
          isAcrossRows()};
}

/// Whether the terms are the few rows of a tile, or one short row in it. Such a
/// sum is as accurate as the tile's products, without f64.
bool Scheduler::isShortSumInTile() {
  if (reduced.size() != 1 ||
      !op->getParentOfType<func::FuncOp>()->hasAttr(rt::RtDialect::kTileAttr))
    return false;
  std::optional<RowForm> form = getRowForm(op);
  return reduced[0].size.getInteger().value_or(INT64_MAX) <=
             policy::kShortDot ||
         (form && form->combiner && reduced[0].first == form->loop &&
          reduced[0].dim == form->loop);
}

Schedule Scheduler::forCpu() {
  bool isDotOfRows =
      gathersRowsAlong(reduced) ||
      (fillsVectors(reduced) && !nest.isIrregular && !isAcrossRows());
  Schedule schedule = scheduleReduction(isDotOfRows);
  schedule.widensSum &= !isShortSumInTile();
  if (isRowLoop()) {
    schedule.kind = Schedule::Kind::RowLoop;
    schedule.keepsShortLoops = true;
    return schedule;
  }
  if (mayHaveShortRows())
    schedule.kind = Schedule::Kind::ShortRows;
  schedule.keepsShortLoops = isDotOfRows || gathersRowsAlong(parallel) ||
                             (reduced.empty() && fillsVectors(parallel));
  schedule.prefetchesRows =
      !nest.isIrregular && !parallel.empty() && parallel.front().dim == 0 &&
      (gathersRowsAlong(reduced) || gathersRowsAlong(parallel));
  return schedule;
}

/// As many elements as fill one access, in the widest float that the op has. In
/// a reduction, the terms are what is moved.
int64_t Scheduler::choosePack() {
  int64_t bits = 0;
  for (OpOperand &operand : op->getOpOperands())
    if (Type type = getElementType(operand.get());
        type.isFloat() && nest.isAccessed(&operand) &&
        (reduced.empty() || op.isDpsInput(&operand) || !bits))
      bits = std::max<int64_t>(bits, getBitWidth(type));
  return bits && policy::estimateArithmetic(op) <=
                     policy::gpu::kMaxPackedArithmetic
             ? policy::gpu::kPackBytes * 8 / bits
             : 1;
}

Schedule Scheduler::forGpu() {
  Schedule schedule = scheduleReduction(
      gathersRowsAlong(reduced) ||
      (fillsVectors(reduced) && !nest.isIrregular && !isAcrossRows()));
  schedule.isAcrossRows = !reduced.empty() && isAcrossRows();
  // With a row of terms for each point, a pack would only spread the loads.
  if (reduced.empty() || schedule.isAcrossRows ||
      schedule.kind == Schedule::Kind::Regrouped)
    schedule.maxPack = choosePack();
  return schedule;
}

Schedule scheduleForCpu(const LoopNest &nest) {
  return Scheduler(nest).forCpu();
}

Schedule scheduleForGpu(const LoopNest &nest) {
  return Scheduler(nest).forGpu();
}

} // namespace sgrad
