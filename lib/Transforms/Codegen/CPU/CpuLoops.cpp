//===- CpuLoops.cpp - Kernels for a CPU -----------------------------------===//

#include "Analysis/BufferAccesses.h"
#include "Analysis/LoopDependences.h"
#include "Codegen/GenerateLoops.h"
#include "Codegen/NestEmitter.h"
#include "PassSupport.h"
#include "Policy.h"
#include "RowFusion.h"
#include "RowPrefetcher.h"
#include "RowTasks.h"

using namespace mlir;

namespace sgrad {

namespace {
class CpuEmitter : public NestEmitter {
public:
  CpuEmitter(Emitter &b, const LoopNest &nest, RowTasks &tasks,
             Buffers &buffers)
      : NestEmitter(b, nest, Target::get(/*cuda=*/false), tasks, buffers),
        tasks(tasks) {}

  void emitRowLoop(const RowPrefetcher &prefetcher);
  void emitShortRows();

private:
  RowTasks &tasks;
};
} // namespace

/// Each iteration of the body's loop updates the whole row of each output, in a
/// loop that LLVM vectorises.
void CpuEmitter::emitRowLoop(const RowPrefetcher &prefetcher) {
  scf::ForOp loop = *op.getBlock()->getOps<scf::ForOp>().begin();
  LoopDependences dependences(op);
  ArrayRef<LoopNest::Loop> parallel = nest.parallel;
  Sizes inner = LoopNest::getSizes(parallel.drop_front());
  LoopDependences::Mask withinRow =
      ~LoopDependences::kLoaded &
      ~LoopDependences::getBit(parallel.front().dim);
  auto cloneOps = [&](Block *block, bool varying, Exprs at,
                      IRMapping &mapping) {
    for (Operation &nested : block->without_terminator()) {
      if (&nested == loop ||
          bool(dependences.get(nested.getResults()) & withinRow) != varying)
        continue;
      if (auto index = dyn_cast<linalg::IndexOp>(nested))
        mapping.map(index,
                    b.materialize(nest.getIndices(at, {})[index.getDim()]));
      else
        b.clone(nested, mapping);
    }
  };

  // LLVM unrolls a short loop around one of a single vector, and then holds the
  // row in registers. A loop of several vectors would go through memory.
  constexpr int64_t kLanes = policy::cpu::kWideLanes;
  int64_t length = inner.back().getInteger().value_or(0);
  bool isCut = inner.size() == 1 && length % kLanes == 0 && length > kLanes &&
               length <= policy::cpu::kMaxVectorsInRow * kLanes;
  if (isCut)
    inner = {length / kLanes, kLanes};

  Expr width = product(inner), rows = select(width == 0, 0, parallel[0].size);
  tasks.forEach(
      rows, width * policy::estimateCost(op) * policy::kTypicalDegree,
      [&](Exprs row) {
        IRMapping uniform;
        cloneOps(op.getBlock(), /*varying=*/false, row, uniform);
        auto storeRow = [&](ValueRange values, bool runsBody) {
          tasks.fold(inner, {}, [&](Exprs element, ValueRange) {
            Sizes at =
                join({row, isCut ? Exprs(linearize(element, inner)) : element});
            IRMapping mapping = uniform;
            cloneOps(op.getBlock(), /*varying=*/true, at, mapping);
            if (runsBody) {
              for (auto [k, carried] :
                   llvm::enumerate(loop.getRegionIterArgs()))
                mapping.map(carried, loadOutput(k, at));
              cloneOps(loop.getBody(), /*varying=*/true, at, mapping);
            }
            for (auto [k, value] : llvm::enumerate(values))
              storeOutput(k, at, {}, mapping.lookupOrDefault(value));
            return Values();
          });
        };
        storeRow(loop.getInitArgs(), /*runsBody=*/false);
        auto outer =
            scf::ForOp::create(b, uniform.lookupOrDefault(loop.getLowerBound()),
                               uniform.lookupOrDefault(loop.getUpperBound()),
                               uniform.lookupOrDefault(loop.getStep()));
        outer.setUnsignedCmp(loop.getUnsignedCmp());
        OpBuilder::InsertionGuard guard(b);
        b.setInsertionPointToStart(outer.getBody());
        prefetcher.build(b, b.wrap(outer.getInductionVar()));
        uniform.map(loop.getInductionVar(), outer.getInductionVar());
        cloneOps(loop.getBody(), /*varying=*/false, row, uniform);
        storeRow(loop.getYieldedValues(), /*runsBody=*/true);
      });
}

void CpuEmitter::emitShortRows() {
  takeOverFills();
  tasks.forEachInRows(nest.parallel[0].size, nest.parallel[1].size,
                      policy::estimateCost(op), [&](Exprs point, Exprs flat) {
                        flatPoint = flat;
                        emitPoint(point);
                      });
}

static void emitKernels(Emitter &b, const LoopNest &nest,
                        const Schedule &schedule) {
  bool isRowLoop = schedule.kind == Schedule::Kind::RowLoop;
  // It needs the body's reads before the emitter flattens them.
  RowPrefetcher prefetcher(b, nest.op, [&](Value index) {
    if (isRowLoop)
      return bool(scf::getForInductionVarOwner(index));
    auto loop = index.getDefiningOp<linalg::IndexOp>();
    return loop && loop.getDim() == 0;
  });
  RowTasks tasks(b);
  if (schedule.keepsShortLoops)
    tasks.keepShortLoops();
  if (schedule.prefetchesRows)
    tasks.setPrologue([&](Expr row) { prefetcher.build(b, row); });

  NestEmitter::Buffers buffers;
  CpuEmitter emitter(b, nest, tasks, buffers);
  if (isRowLoop)
    emitter.emitRowLoop(prefetcher);
  else if (schedule.kind == Schedule::Kind::ShortRows)
    emitter.emitShortRows();
  else
    emitter.emit(schedule);
}

/// How many leading dimensions of the output the tasks divide.
static unsigned getTaskDepth(const LoopNest &nest) {
  linalg::LinalgOp op = nest.op;
  ArrayRef<LoopNest::Loop> parallel = nest.parallel;
  AffineMap output = op.getIndexingMapsArray().back();
  if (nest.isIrregular || parallel.empty() || !collect<scf::ForOp>(op).empty())
    return 0;
  if (parallel.size() == 1)
    return output.getNumResults();
  return *output.getResultPosition(
             getAffineDimExpr(parallel.end()[-2].dim, op.getContext())) +
         1;
}

/// If `op` becomes one kernel, that is described in `fusible`.
static void replaceByKernels(linalg::LinalgOp op, RowNests &fusible) {
  RowNest rows(op);
  // To prefetch a gathered row, the kernel reads ahead in the list.
  for (Operation *access : collect(op))
    if (rt::ReadOp pick = findRowPick(access))
      rows.depths[getRoot(pick.getX())] = 0;
  Emitter b(op);
  // Unlike the ops before it, this one is sure to stay.
  Operation *start = arith::ConstantIndexOp::create(b, 0);
  LoopNest nest(b, op);
  emitKernels(b, nest, scheduleForCpu(nest));
  rows.depth = std::min(rows.depth, getTaskDepth(nest));
  auto kernels =
      llvm::filter_to_vector(llvm::make_pointer_range(llvm::make_range(
                                 start->getIterator(), op->getIterator())),
                             llvm::IsaPred<rt::ParallelOp>);
  if (kernels.size() == 1)
    fusible.insert({kernels.front(), std::move(rows)});
  op->erase();
}

void generateCpuLoops(Operation *root, bool fuses) {
  RowNests fusible;
  for (bool withFills : {false, true})
    for (linalg::LinalgOp op : collectNests(root, withFills))
      replaceByKernels(op, fusible);
  if (fuses)
    fuseRows(root, std::move(fusible));
}

} // namespace sgrad
