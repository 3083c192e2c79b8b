//===- GpuLoops.cpp - Kernels for a GPU -----------------------------------===//

#include "Codegen/GenerateLoops.h"
#include "Codegen/NestEmitter.h"
#include "ElementTasks.h"
#include "Epilogues.h"
#include "PassSupport.h"
#include "Policy.h"
#include "RowLanes.h"

using namespace mlir;

namespace sgrad {

static void replaceByKernels(linalg::LinalgOp op,
                             ArrayRef<linalg::LinalgOp> epilogues) {
  // The epilogues' buffers must exist by then.
  if (!epilogues.empty())
    op->moveAfter(epilogues.back());
  for (linalg::LinalgOp epilogue : epilogues)
    epilogue->moveAfter(op);
  Emitter b(op);
  LoopNest nest(b, op);
  Schedule schedule = scheduleForGpu(nest);
  ElementTasks tasks(b, schedule.maxPack);
  NestEmitter::Buffers buffers;
  NestEmitter emitter(b, nest, Target::get(/*cuda=*/true), tasks, buffers);
  for (linalg::LinalgOp epilogue : epilogues)
    emitter.addEpilogue(epilogue);
  emitter.emit(schedule);
  op->erase();
  for (linalg::LinalgOp epilogue : epilogues)
    epilogue->erase();
}

/// In a loop over a node's edges, several edges' loads should be in flight.
static void overlapIterations(linalg::LinalgOp op) {
  using namespace policy::gpu;
  for (scf::ForOp loop : collect<scf::ForOp>(op))
    TaskBuilder::unroll(loop,
                        std::clamp<int>(kMaxUnrolledOps / collect(loop).size(),
                                        1, kLoadsInFlight));
}

void generateGpuLoops(Operation *root, bool fuses) {
  for (linalg::LinalgOp op : collectNests(root, /*withFills=*/false))
    overlapIterations(op);
  if (fuses)
    fuseRowsInLanes(root);
  for (bool withFills : {false, true}) {
    SmallVector<linalg::LinalgOp> ops = collectNests(root, withFills);
    for (ArrayRef rest = ops; !rest.empty();) {
      size_t count = fuses ? countEpilogues(rest) : 0;
      replaceByKernels(rest.front(), rest.slice(1, count));
      rest = rest.drop_front(1 + count);
    }
  }
}

} // namespace sgrad
