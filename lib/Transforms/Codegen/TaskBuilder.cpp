//===- TaskBuilder.cpp - How loop nests become tasks ----------------------===//

#include "TaskBuilder.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMAttrs.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace sgrad {

Expr countPoints(Exprs sizes) {
  Expr total = 1;
  for (Expr size : sizes)
    total = total * size;
  return total;
}

//===----------------------------------------------------------------------===//
// FlatBuffer
//===----------------------------------------------------------------------===//

FlatBuffer::FlatBuffer(Emitter &b, Value memref) {
  auto type = cast<MemRefType>(memref.getType());
  if (type.getLayout().isIdentity()) {
    Sizes sizes = b.getSizes(memref);
    for (size_t dim : llvm::seq(sizes.size()))
      strides.push_back(countPoints(Exprs(sizes).drop_front(dim + 1)));
  } else {
    auto metadata = memref::ExtractStridedMetadataOp::create(b, memref);
    auto [staticStrides, staticOffset] = type.getStridesAndOffset();
    auto pick = [&](int64_t known, Value dynamic) {
      return ShapedType::isStatic(known) ? Expr(known) : b.wrap(dynamic);
    };
    offset = pick(staticOffset, metadata.getOffset());
    for (auto [known, dynamic] :
         llvm::zip_equal(staticStrides, metadata.getStrides()))
      strides.push_back(pick(known, dynamic));
  }
  row = flatten(b, memref);
}

Value FlatBuffer::flatten(Emitter &b, Value memref) {
  // The row's length is never looked at.
  return memref::ReinterpretCastOp::create(
      b, MemRefType::get(ShapedType::kDynamic, getElementType(memref)), memref,
      b.getIndexAttr(0), OpFoldResult(b.materialize(INT64_MAX)),
      OpFoldResult(b.getIndexAttr(1)));
}

Value FlatBuffer::getPosition(Emitter &b, Exprs indices) const {
  Expr position = offset;
  for (auto [index, stride] : llvm::zip_equal(indices, strides))
    if (!index.is(0))
      position = position + index * stride;
  return b.materialize(position, b.getIndexType());
}

Value FlatBuffer::load(Emitter &b, Exprs indices) const {
  return memref::LoadOp::create(b, row, getPosition(b, indices));
}

void FlatBuffer::store(Emitter &b, Exprs indices, Value value) const {
  memref::StoreOp::create(b, value, row, getPosition(b, indices));
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

static void annotate(Operation *loop, LLVM::LoopVectorizeAttr vectorize,
                     LLVM::LoopUnrollAttr unroll) {
  loop->setAttr("loop_annotation",
                LLVM::LoopAnnotationAttr::get(loop->getContext(), {}, vectorize,
                                              {}, unroll, {}, {}, {}, {}, {},
                                              {}, {}, {}, {}, {}, {}));
}

void requestUnrolling(Operation *loop, int factor) {
  Builder b(loop);
  annotate(loop, {},
           LLVM::LoopUnrollAttr::get(b.getContext(), {},
                                     b.getI32IntegerAttr(factor), {}, {}, {},
                                     {}, {}));
}

/// Leaves a loop of `trips` iterations to the vectoriser.
static void forbidUnrolling(scf::ForOp loop, int64_t trips) {
  MLIRContext *context = loop.getContext();
  // As one vector, however many registers that takes, the loop disappears.
  constexpr int64_t kMaxVector = 32;
  LLVM::LoopVectorizeAttr vectorize;
  if (!loop.getNumResults() && trips <= kMaxVector &&
      llvm::isPowerOf2_64(trips))
    vectorize = LLVM::LoopVectorizeAttr::get(
        context, {}, {}, {}, Builder(context).getI32IntegerAttr(trips), {}, {},
        {});
  auto unroll = LLVM::LoopUnrollAttr::get(
      context, /*disable=*/BoolAttr::get(context, true), {}, {}, {}, {}, {},
      {});
  annotate(loop, vectorize, unroll);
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
  constexpr int64_t kMinVector = 4;
  if (keepsShortLoops && ranges.size() == 1 &&
      ranges[0].end.getInteger() >= kMinVector)
    forbidUnrolling(loop, *ranges[0].end.getInteger());
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  indices.push_back(b.wrap(loop.getInductionVar()));
  scf::YieldOp::create(
      b, fold(ranges.drop_front(), indices, loop.getRegionIterArgs(), step));
  return loop.getResults();
}

Values TaskBuilder::fold(Exprs sizes, ValueRange state,
                         function_ref<Values(Exprs, ValueRange)> step) {
  return fold(getChunk(sizes, 0, 1), {}, state, step);
}

TaskBuilder::Range TaskBuilder::enterKernel(Expr tasks, Expr work) {
  Values operands = b.materializeIndices({work, tasks});
  auto parallel = rt::ParallelOp::create(b, operands[1], operands[0]);
  Type index = b.getIndexType();
  Block *block = b.createBlock(&parallel.getRegion(), {}, {index, index},
                               {b.getLoc(), b.getLoc()});
  return {b.wrap(block->getArgument(0)), b.wrap(block->getArgument(1))};
}

void TaskBuilder::forEach(Exprs sizes, Expr cost,
                          function_ref<void(Exprs)> body) {
  Exprs outer = target.isSimt || sizes.size() < 2 ? sizes : sizes.drop_back();
  Expr work = countPoints(sizes) * cost;
  // Any number of empty rows is no task.
  Expr rows = outer.size() < sizes.size()
                  ? select(sizes.back() == 0, 0, countPoints(outer))
                  : countPoints(outer);
  OpBuilder::InsertionGuard guard(b);
  Range tasks = enterKernel(rows, work);
  fold(tasks, {}, {}, [&](Exprs task, ValueRange) {
    Sizes indices = delinearize(task[0], outer);
    if (prologue)
      prologue(indices.front());
    return fold(sizes.drop_front(outer.size()), {},
                [&](Exprs inner, ValueRange) {
                  body(join({indices, inner}));
                  return Values();
                });
  });
}

void TaskBuilder::forEachInRows(Expr rows, Expr columns, int64_t shortRow,
                                Expr cost,
                                function_ref<void(Exprs, Exprs)> body) {
  Expr work = rows * columns * cost;
  OpBuilder::InsertionGuard guard(b);
  Range tasks = enterKernel(select(columns == 0, 0, rows), work);
  auto branch = scf::IfOp::create(b, b.materialize(columns < shortRow),
                                  /*withElseRegion=*/true);
  b.setInsertionPointToStart(branch.elseBlock());
  fold({tasks, {0, columns}}, {}, {}, [&](Exprs point, ValueRange) {
    body(point, {});
    return Values();
  });

  // Vectors cannot divide. In a run this short, a product with a reciprocal is
  // exact, and fits 32 bits.
  constexpr int64_t kRun = 1 << 10, kOne = kRun * kRun;
  b.setInsertionPointToStart(branch.thenBlock());
  Type i32 = b.getI32Type();
  // Fused with others, a kernel without tasks still gets this far.
  Expr divisor = max(columns, 1);
  Expr width = convert(b, columns, i32), step = kRun / divisor;
  Expr reciprocal = convert(b, ceilDiv(kOne, divisor), i32);
  fold(Range{tasks.begin, tasks.end, step}, {}, {},
       [&](Exprs first, ValueRange) {
         Expr length = min(step, tasks.end - first[0]) * columns;
         return fold(length, {}, [&](Exprs offset, ValueRange) {
           Expr position = convert(b, offset[0], i32);
           Expr row = b.wrap(
               arith::ShRUIOp::create(b, b.materialize(position * reciprocal),
                                      b.materialize(llvm::Log2_64(kOne), i32)));
           Expr column = convert(b, position - row * width, b.getIndexType());
           body({first[0] + row, column}, {first[0], offset[0]});
           return Values();
         });
       });
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

/// A chunk is a block of the outermost loop.
SmallVector<TaskBuilder::Range> TaskBuilder::getChunk(Exprs sizes, Expr chunk,
                                                      Expr chunks) const {
  SmallVector<Range> ranges;
  for (Expr size : sizes)
    ranges.push_back({0, size});
  if (!chunks.is(1))
    ranges.front() = {sizes.front() * chunk / chunks,
                      sizes.front() * (chunk + 1) / chunks};
  return ranges;
}

Value TaskBuilder::accumulate(const ReductionNest &nest, Exprs parallel,
                              ArrayRef<Range> ranges) {
  return fold(ranges, {}, nest.neutral,
              [&](Exprs reduced, ValueRange total) {
                return Values{
                    nest.combine(total[0], nest.getTerm(parallel, reduced))};
              })
      .front();
}

/// Into how many parts each output's terms are cut; a literal 1 for none.
Expr TaskBuilder::countChunks(const ReductionNest &nest) const {
  const int64_t leastTerms = target.minTermsPerTask;
  Expr outputs = countPoints(nest.parallel), terms = countPoints(nest.reduced);
  if (std::optional<int64_t> known = terms.getInteger();
      known && *known <= leastTerms && !nest.isAcrossRows)
    return 1;

  Expr tasks = outputs;
  if (nest.isAcrossRows) {
    tasks = countPoints(Exprs(nest.parallel).drop_back());
    terms = terms * nest.parallel.back();
  } else if (!outputs.getInteger()) {
    // A dynamic number of outputs is one of rows, and those are many.
    return 1;
  }
  Expr wanted = target.reductionTasks / max(tasks, 1);
  if (wanted.is(0) || wanted.is(1))
    return 1;
  return max(min(min(terms / leastTerms, nest.reduced.front()), wanted), 1);
}

/// Adds whole rows of terms to a row of `partials`, some columns at a time.
void TaskBuilder::accumulateRows(const ReductionNest &nest, Expr chunks,
                                 const FlatBuffer &partials) {
  constexpr int64_t kStrip = 1024;
  Expr width = nest.parallel.back(), strips = ceilDiv(width, kStrip);
  Sizes tasks = join({chunks, Exprs(nest.parallel).drop_back(), strips});
  Expr cost =
      countPoints(nest.reduced) / chunks * min(width, kStrip) * nest.cost;
  forEach(countPoints(tasks), cost, [&](Exprs task) {
    Sizes i = delinearize(task[0], tasks);
    Range strip{0, width};
    if (!strips.is(1))
      strip = {i.back() * kStrip, min((i.back() + 1) * kStrip, width)};
    auto update = [&](function_ref<Value(Exprs)> getValue) {
      return fold(strip, Sizes(Exprs(i).drop_back()), {},
                  [&](Exprs where, ValueRange) {
                    partials.store(b, where, getValue(where));
                    return Values();
                  });
    };
    update([&](Exprs) { return nest.neutral; });
    fold(getChunk(nest.reduced, i.front(), chunks), {}, {},
         [&](Exprs reduced, ValueRange) {
           return update([&](Exprs where) {
             Value term = nest.getTerm(where.drop_front(), reduced);
             return nest.combine(partials.load(b, where), term);
           });
         });
  });
}

void TaskBuilder::reduceWhole(const ReductionNest &nest) {
  forEach(nest.parallel, countPoints(nest.reduced) * nest.cost, [&](Exprs i) {
    nest.finish(i, accumulate(nest, i, getChunk(nest.reduced, 0, 1)));
  });
}

void TaskBuilder::reduce(const ReductionNest &nest) {
  if (target.isSimt)
    return reduceInWarps(nest);
  Expr chunks = countChunks(nest);
  if (chunks.is(1) && !nest.isAcrossRows)
    return reduceWhole(nest);

  Sizes sizes = join({chunks, nest.parallel});
  FlatBuffer partials(
      b, memref::AllocOp::create(b, b.getMixed(sizes), nest.neutral.getType()));
  if (nest.isAcrossRows) {
    accumulateRows(nest, chunks, partials);
  } else {
    Sizes tasks = join({nest.parallel, chunks});
    Expr cost = countPoints(nest.reduced) * nest.cost;
    forEach(countPoints(tasks), cost / chunks, [&](Exprs task) {
      Sizes i = delinearize(task[0], tasks);
      std::rotate(i.begin(), i.end() - 1, i.end());
      partials.store(b, i,
                     accumulate(nest, Exprs(i).drop_front(),
                                getChunk(nest.reduced, i[0], chunks)));
    });
  }

  ReductionNest rest = nest;
  rest.reduced = {chunks};
  rest.cost = 1;
  rest.getTerm = [&](Exprs i, Exprs chunk) {
    return partials.load(b, join({chunk, i}));
  };
  reduceWhole(rest);
}

} // namespace sgrad
