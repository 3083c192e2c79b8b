//===- TaskBuilder.cpp - How loop nests become tasks ----------------------===//

#include "TaskBuilder.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

SmallVector<TaskBuilder::Range> TaskBuilder::getRanges(Exprs sizes) {
  return llvm::map_to_vector(sizes, [](Expr size) { return Range{0, size}; });
}

void TaskBuilder::annotate(Operation *loop, LLVM::LoopVectorizeAttr vectorize,
                           LLVM::LoopUnrollAttr unroll) {
  loop->setAttr("loop_annotation",
                LLVM::LoopAnnotationAttr::get(loop->getContext(), {}, vectorize,
                                              {}, unroll, {}, {}, {}, {}, {},
                                              {}, {}, {}, {}, {}, {}));
}

void TaskBuilder::unroll(Operation *loop, int count) {
  Builder b(loop);
  annotate(loop, {},
           LLVM::LoopUnrollAttr::get(b.getContext(), {},
                                     b.getI32IntegerAttr(count), {}, {}, {}, {},
                                     {}));
}

Values TaskBuilder::fold(ArrayRef<Range> ranges, Sizes indices,
                         ValueRange state,
                         function_ref<Values(Exprs, ValueRange)> step) {
  if (ranges.empty())
    return step(indices, state);
  Values bounds =
      b.materializeIndices({ranges[0].begin, ranges[0].end, ranges[0].step});
  auto loop =
      scf::ForOp::create(b, bounds[0], bounds[1], bounds[2], state,
                         [](OpBuilder &, Location, Value, ValueRange) {});
  if (ranges.size() == 1)
    tune(loop, ranges[0]);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  indices.push_back(b.wrap(loop.getInductionVar()));
  scf::YieldOp::create(
      b, fold(ranges.drop_front(), indices, loop.getRegionIterArgs(), step));
  return loop.getResults();
}

Values TaskBuilder::fold(Exprs sizes, ValueRange state,
                         function_ref<Values(Exprs, ValueRange)> step) {
  return fold(getRanges(sizes), {}, state, step);
}

TaskBuilder::Range TaskBuilder::enterKernel(Expr tasks, Expr work) {
  Values operands = b.materializeIndices({work, tasks});
  auto parallel = rt::ParallelOp::create(b, operands[1], operands[0]);
  Type index = b.getIndexType();
  Block *block = b.createBlock(&parallel.getRegion(), {}, {index, index},
                               {b.getLoc(), b.getLoc()});
  return {b.wrap(block->getArgument(0)), b.wrap(block->getArgument(1))};
}

} // namespace sgrad
