//===- RowTasks.cpp - Tasks of a CPU --------------------------------------===//

#include "RowTasks.h"
#include "Policy.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace sgrad {

void RowTasks::tune(scf::ForOp loop, const Range &range) {
  int64_t trips = range.end.getInteger().value_or(0);
  if (!keepsShortLoops || trips < policy::cpu::kMinVectorLoop)
    return;
  MLIRContext *context = loop.getContext();
  LLVM::LoopVectorizeAttr vectorize;
  if (!loop.getNumResults() && trips <= policy::cpu::kMaxOneVectorLoop &&
      llvm::isPowerOf2_64(trips))
    vectorize = LLVM::LoopVectorizeAttr::get(
        context, {}, {}, {}, b.getI32IntegerAttr(trips), {}, {}, {});
  annotate(loop, vectorize,
           LLVM::LoopUnrollAttr::get(context, /*disable=*/b.getBoolAttr(true),
                                     {}, {}, {}, {}, {}, {}));
}

void RowTasks::forEach(Exprs sizes, Expr cost, function_ref<void(Exprs)> body) {
  Exprs outer = sizes.size() < 2 ? sizes : sizes.drop_back();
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

void RowTasks::forEachInRows(Expr rows, Expr columns, Expr cost,
                             function_ref<void(Exprs, Exprs)> body) {
  Expr work = rows * columns * cost;
  OpBuilder::InsertionGuard guard(b);
  Range tasks = enterKernel(select(columns == 0, 0, rows), work);
  auto branch =
      scf::IfOp::create(b, b.materialize(columns < policy::cpu::kShortRow),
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

/// A chunk is a block of the outermost loop.
SmallVector<RowTasks::Range> RowTasks::getChunk(Exprs sizes, Expr chunk,
                                                Expr chunks) {
  SmallVector<Range> ranges = getRanges(sizes);
  if (!chunks.is(1))
    ranges.front() = {sizes.front() * chunk / chunks,
                      sizes.front() * (chunk + 1) / chunks};
  return ranges;
}

Value RowTasks::accumulate(const ReductionNest &nest, Exprs parallel,
                           ArrayRef<Range> ranges) {
  return fold(ranges, {}, nest.neutral,
              [&](Exprs reduced, ValueRange total) {
                return Values{
                    nest.combine(total[0], nest.getTerm(parallel, reduced))};
              })
      .front();
}

/// Into how many parts each output's terms are cut; a literal 1 for none.
static Expr countChunks(const ReductionNest &nest) {
  const int64_t leastTerms = policy::cpu::kMinTermsPerTask;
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
  Expr wanted = policy::cpu::kReductionTasks / max(tasks, 1);
  if (wanted.is(0) || wanted.is(1))
    return 1;
  return max(min(min(terms / leastTerms, nest.reduced.front()), wanted), 1);
}

/// Adds whole rows of terms to a row of `partials`, some columns at a time.
void RowTasks::accumulateRows(const ReductionNest &nest, Expr chunks,
                              const FlatBuffer &partials) {
  constexpr int64_t kStrip = policy::cpu::kStripColumns;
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

void RowTasks::reduceWhole(const ReductionNest &nest) {
  forEach(nest.parallel, countPoints(nest.reduced) * nest.cost, [&](Exprs i) {
    nest.finish(i, accumulate(nest, i, getRanges(nest.reduced)));
  });
}

void RowTasks::reduce(const ReductionNest &nest) {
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
