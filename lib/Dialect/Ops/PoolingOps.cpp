//===- PoolingOps.cpp - Pooling, folding and unfolding --------------------===//

#include "SparseGrad/Dialect/Ops/PoolingOps.h"
#include "OpSupport.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "Window.h"

using namespace mlir;

namespace sgrad {

/// Names x's dimensions: the channels, with any batch, and the spatial ones.
static bool matchImage(ShapeRule &rule, Value x, unsigned rank) {
  int64_t leading = getRank(x) - rank;
  rule.require(leading == 1 || leading == 2,
               "'x' has rank {}, but must have {} or {}",
               {getRank(x), rank + 1, rank + 2});
  rule.match(x, rank == 2 ? "C* H W" : "C* D H W");
  return !rule.failed();
}

static Sizes getExtents(ShapeRule &rule, unsigned rank) {
  return rule.get(rank == 2 ? "H W" : "D H W");
}

/// Where `taps` of the windows `indices` read, and whether that is within
/// `extents`. Only a window that can stick out is tested.
static std::pair<Sizes, Expr> locate(const Window &window, Exprs indices,
                                     Exprs taps, Exprs extents) {
  Sizes positions;
  Expr isInside = true;
  for (unsigned dim : llvm::seq(window.rank)) {
    positions.push_back(window.getPosition(dim, indices[dim], taps[dim]));
    if (window.padding[dim] > 0 || window.ceilMode)
      isInside =
          isInside && positions[dim] >= 0 && positions[dim] < extents[dim];
  }
  return {positions, isInside};
}

//===----------------------------------------------------------------------===//
// Pooling
//===----------------------------------------------------------------------===//

static Window getPoolWindow(Operation *op, unsigned rank) {
  return {op, rank, Window::DefaultStride::Size};
}

static Sizes checkPool(ShapeRule &rule, Operation *op, unsigned rank) {
  Window window = getPoolWindow(op, rank);
  if (!matchImage(rule, op->getOperand(0), rank) || !window.check(rule))
    return {};
  Sizes extents = getExtents(rule, rank);
  Sizes counts = window.count(rule, extents, toSizes(window.size));
  for (auto [dim, count] : llvm::enumerate(counts)) {
    rule.require(window.padding[dim] <= window.size[dim] / 2,
                 "the padding {} exceeds half of the window, {}",
                 {window.padding[dim], window.size[dim]});
    rule.require(extents[dim] > 0, "spatial dimension {} is empty", {dim});
    // The last window must start before the padding at the end.
    if (window.ceilMode)
      count = min(count, ceilDiv(extents[dim] + window.padding[dim],
                                 window.stride[dim]));
  }
  return join({rule.get("C*"), counts});
}

static void checkAvgPool(ShapeRule &rule, Operation *op, unsigned rank) {
  rule.yield(checkPool(rule, op, rank));
}

/// Divides each element of `sums` by the size of its window.
template <typename Op>
static Value divideByWindows(Emitter &b, Op op, const Window &window,
                             Value sums) {
  Sizes extents = b.getSizes(op.getX());
  return b.generate(b.getSizes(sums), [&](Exprs i) {
    Expr count = 1;
    for (unsigned dim : llvm::seq(window.rank)) {
      int64_t margin = op.getCountIncludePad() ? window.padding[dim] : 0;
      Expr size = window.size[dim];
      if (window.ceilMode || margin != window.padding[dim]) {
        Expr start = window.getPosition(dim, i.take_back(window.rank)[dim], 0);
        Expr extent = Exprs(extents).take_back(window.rank)[dim];
        size = min(start + size, extent + margin) - max(start, -margin);
      }
      count = count * size;
    }
    return b.at(sums, i) / count;
  });
}

template <typename Op>
static Values buildAvgPool(Decomposer &b, Op op, unsigned rank) {
  Window window = getPoolWindow(op, rank);
  Sizes extents = b.getSizes(op.getX());
  Value sums =
      b.reduce(Combiner::Sum, b.getResultSizes(), toSizes(window.size),
               [&](Exprs i, Exprs taps) {
                 auto [positions, isInside] =
                     locate(window, i.take_back(rank), taps,
                            Exprs(extents).take_back(rank));
                 return b.read(op.getX(), join({i.drop_back(rank), positions}),
                               isInside);
               });
  return {divideByWindows(b, op, window, sums)};
}

/// How many windows can span a position, along each dimension.
static Sizes countOverlaps(const Window &window) {
  Sizes overlaps;
  for (unsigned dim : llvm::seq(window.rank))
    overlaps.push_back(
        ceilDiv(window.getSpan(dim, window.size[dim]), window.stride[dim]));
  return overlaps;
}

/// A gather: each position sums a `term` for the few windows that span it. That
/// takes the position, the window, and whether there is such a window.
static Value sumOverWindows(Decomposer &b, const Window &window, Exprs counts,
                            function_ref<Expr(Exprs, Exprs, Expr)> term) {
  unsigned rank = window.rank;
  return b.reduce(Combiner::Sum, b.getResultSizes(), countOverlaps(window),
                  [&](Exprs i, Exprs back) {
                    Sizes indices(i.drop_back(rank));
                    Expr covers = true;
                    for (unsigned dim : llvm::seq(rank)) {
                      Expr position =
                          i.take_back(rank)[dim] + window.padding[dim];
                      Expr index = position / window.stride[dim] - back[dim];
                      covers = covers && index >= 0 &&
                               index < counts[indices.size()] &&
                               position - index * window.stride[dim] <
                                   window.getSpan(dim, window.size[dim]);
                      indices.push_back(index);
                    }
                    return term(i, indices, covers);
                  });
}

template <typename GradOp>
static Value buildAvgPoolGrad(Decomposer &b, GradOp op, unsigned rank) {
  Window window = getPoolWindow(op, rank);
  Value shares = divideByWindows(b, op, window, op.getCotangent());
  return sumOverWindows(b, window, b.getSizes(shares),
                        [&](Exprs, Exprs indices, Expr covers) {
                          return b.read(shares, indices, covers);
                        });
}

static void checkMaxPool(ShapeRule &rule, Operation *op, unsigned rank) {
  Sizes sizes = checkPool(rule, op, rank);
  rule.yield(sizes);
  rule.yield(sizes, 0, IntegerType::get(op->getContext(), 64));
}

/// `x` among as much -inf as its windows reach. Read through a guard instead,
/// strided elements would not vectorise.
static Value padWindows(Emitter &b, const Window &window, Value x,
                        Exprs resultSizes) {
  if (!window.ceilMode && llvm::all_equal(window.padding) && !window.padding[0])
    return x;
  Sizes extents = b.getSizes(x), sizes(resultSizes);
  size_t first = sizes.size() - window.rank;
  for (unsigned dim : llvm::seq(window.rank))
    sizes[first + dim] = (sizes[first + dim] - 1) * window.stride[dim] +
                         window.getSpan(dim, window.size[dim]);
  return b.generate(sizes, [&](Exprs i) {
    Sizes at(i);
    Expr isInside = true;
    for (unsigned dim : llvm::seq(window.rank)) {
      Expr position = at[first + dim] = i[first + dim] - window.padding[dim];
      isInside = isInside && position >= 0 && position < extents[first + dim];
    }
    return select(isInside, b.read(x, at, isInside), -INFINITY);
  });
}

template <typename Op>
static Values buildMaxPool(Decomposer &b, Op op, unsigned rank) {
  Window window = getPoolWindow(op, rank);
  Sizes sizes = b.getSizes(op.getX());
  Exprs extents = Exprs(sizes).take_back(rank);
  Value padded = padWindows(b, window, op.getX(), b.getResultSizes());
  Values initial{b.materialize(-INFINITY, getElementType(op.getX())),
                 b.materialize(-1, b.getI32Type())};
  Sizes shape = toSizes(window.size);
  // A vector holds twice as many numbers of taps as positions.
  Values found = b.scan(
      b.getResultSizes(), shape, initial,
      [&](Exprs i, Exprs taps, Exprs best) -> Sizes {
        auto [positions, isInside] =
            locate(window, i.take_back(rank), taps, extents);
        for (auto [position, margin] : llvm::zip(positions, window.padding))
          position = position + margin;
        Expr x = b.read(padded, join({i.drop_back(rank), positions}));
        Expr wins = x > best[0] || x != x || (isInside && best[1] < 0);
        return {select(wins, x, best[0]),
                select(wins, like(best[1], linearize(taps, shape)), best[1])};
      });
  Value indices = b.generate(b.getResultSizes(), [&](Exprs i) {
    Expr tap = b.at(found[1], i);
    Sizes positions = locate(window, i.take_back(rank),
                             delinearize(max(tap, 0), shape), extents)
                          .first;
    return select(tap < 0, -1,
                  convert(b, linearize(positions, extents), b.getI64Type()));
  });
  return {found[0], indices};
}

/// Turns positions within a channel into positions within a tensor of `sizes`.
static Value flattenPositions(Emitter &b, Value positions, Exprs sizes,
                              unsigned rank) {
  Sizes counts = b.getSizes(positions);
  Value flat = b.generate(counts, [&](Exprs i) {
    Expr channel = linearize(i.drop_back(rank), sizes.drop_back(rank));
    Expr position = convert(b, b.at(positions, i), b.getI64Type());
    Expr start = like(position, channel * product(sizes.take_back(rank)));
    return select(position < 0, -1, start + position);
  });
  return b.view(flat, product(counts));
}

template <typename GradOp>
static Value buildMaxPoolGrad(Decomposer &b, GradOp op, unsigned rank) {
  Exprs sizes = b.getResultSizes();
  // The positions are trusted if they come straight from the forward op.
  Operation *source = op.getIndices().getDefiningOp();
  Window window = getPoolWindow(op, rank);
  if (!isa_and_present<MaxPool2dOp, MaxPool3dOp>(source) ||
      source->getOperand(0) != op.getX() ||
      getPoolWindow(source, rank).getTuple() != window.getTuple())
    b.checkIndices(op.getIndices(), "position", product(sizes.take_back(rank)),
                   -1);
  // This gather vectorises only along rows of known length.
  else if (product(countOverlaps(window)).is(1) && sizes.back().getInteger())
    return sumOverWindows(
        b, window, b.getSizes(op.getIndices()),
        [&](Exprs i, Exprs indices, Expr covers) {
          Expr winner = b.read(op.getIndices(), indices, covers);
          return select(winner ==
                            like(winner, linearize(i.take_back(rank),
                                                   sizes.take_back(rank))),
                        b.read(op.getCotangent(), indices, covers), 0);
        });
  Value positions = flattenPositions(b, op.getIndices(), sizes, rank);
  Value updates = b.view(op.getCotangent(), b.getSizes(positions));
  return b.view(b.scatter(positions, updates, product(sizes)), sizes);
}

//===----------------------------------------------------------------------===//
// Unpooling
//===----------------------------------------------------------------------===//

static void checkMaxUnpool(ShapeRule &rule, Operation *op, unsigned rank) {
  Window window(op, rank);
  if (!matchImage(rule, op->getOperand(0), rank) || !window.check(rule))
    return;
  rule.match(op->getOperand(1), join({rule.get("C*"), getExtents(rule, rank)}),
             "'x'");
  rule.yield(join({rule.get("C*"), toSizes(window.getList("output_size", 1))}));
}

template <typename Op>
static Value getUnpoolPositions(Emitter &b, Op op, Exprs sizes, unsigned rank) {
  b.checkIndices(op.getIndices(), "the unpooling index",
                 product(sizes.take_back(rank)));
  return flattenPositions(b, op.getIndices(), sizes, rank);
}

// Overlapping windows repeat a position, so its elements must not be summed.
template <typename Op>
static Values buildMaxUnpool(Decomposer &b, Op op, unsigned rank) {
  Exprs sizes = b.getResultSizes();
  Value positions = getUnpoolPositions(b, op, sizes, rank);
  Value updates = b.view(op.getX(), b.getSizes(positions));
  Expr count = product(sizes);
  Value flat =
      rt::PutOp::create(b, getTensorType(count, getElementType(updates)),
                        positions, updates, b.materialize(count));
  return {b.view(flat, sizes)};
}

template <typename GradOp>
static Value buildMaxUnpoolGrad(Decomposer &b, GradOp op, unsigned rank) {
  Sizes sizes = b.getSizes(op.getCotangent());
  Value positions = getUnpoolPositions(b, op, sizes, rank);
  return b.view(b.take(b.view(op.getCotangent(), product(sizes)), positions),
                b.getResultSizes());
}

//===----------------------------------------------------------------------===//
// Folding and unfolding
//===----------------------------------------------------------------------===//

/// The number of windows along H and W of an image of `sizes`.
static Sizes countWindows(const Window &window, Exprs sizes) {
  ShapeRule checkedBefore(window.op);
  checkedBefore.abandon();
  return window.count(checkedBefore, sizes.take_back(2), toSizes(window.size));
}

static Value unfold(Emitter &b, const Window &window, Value image,
                    Exprs resultSizes) {
  Sizes sizes = b.getSizes(image);
  Sizes space = join({Exprs(sizes).drop_back(2), toSizes(window.size),
                      countWindows(window, sizes)});
  Value columns = b.generate(space, [&](Exprs i) {
    auto [positions, isInside] =
        locate(window, i.take_back(2), i.drop_back(2).take_back(2),
               Exprs(sizes).take_back(2));
    return b.read(image, join({i.drop_back(4), positions}), isInside);
  });
  return b.view(columns, resultSizes);
}

static Value fold(Emitter &b, const Window &window, Value columns,
                  Exprs sizes) {
  Sizes counts = countWindows(window, sizes), taps = toSizes(window.size);
  columns = b.view(columns, join({sizes.drop_back(2), taps, counts}));
  return b.reduce(Combiner::Sum, sizes, taps, [&](Exprs i, Exprs tap) {
    Sizes indices = join({i.drop_back(2), tap});
    Expr covers = true;
    for (unsigned dim : {0, 1}) {
      Expr start = i.take_back(2)[dim] - window.getPosition(dim, 0, tap[dim]);
      Expr index = start / window.stride[dim];
      covers = covers && start >= 0 && start % window.stride[dim] == 0 &&
               index < counts[dim];
      indices.push_back(index);
    }
    return b.read(columns, indices, covers);
  });
}

static void checkIm2col(ShapeRule &rule, Operation *op, unsigned rank) {
  Window window(op, rank);
  if (!matchImage(rule, op->getOperand(0), rank) || !window.check(rule))
    return;
  Sizes sizes = rule.get("C*"), taps = toSizes(window.size);
  sizes.back() = product({sizes.back(), product(taps)});
  sizes.push_back(product(window.count(rule, getExtents(rule, rank), taps)));
  rule.yield(sizes);
}

static Values buildIm2col(Decomposer &b, Im2colOp op, unsigned rank) {
  return {unfold(b, Window(op, rank), op.getX(), b.getResultSizes())};
}

static Value buildIm2colGrad(Decomposer &b, Im2colGradOp op, unsigned rank) {
  return fold(b, Window(op, rank), op.getCotangent(), b.getResultSizes());
}

static void checkCol2im(ShapeRule &rule, Col2imOp op, unsigned rank) {
  Window window(op, rank);
  bool isBatched = getRank(op.getX()) != 2;
  rule.match(op.getX(), isBatched ? "N R L" : "R L");
  if (!window.check(rule))
    return;
  Sizes extents = toSizes(window.getList("output_size", 1)),
        taps = toSizes(window.size);
  Expr windows = product(window.count(rule, extents, taps));
  rule.require(
      rule["R"] % product(taps) == 0,
      "'x' has {} rows, which is not a multiple of the window's {} taps",
      {rule["R"], product(taps)});
  rule.require(rule["L"] == windows,
               "'x' has {} columns, but the image has {} windows",
               {rule["L"], windows});
  rule.yield(join(
      {rule.get(isBatched ? "N" : ""), rule["R"] / product(taps), extents}));
}

static Values buildCol2im(Decomposer &b, Col2imOp op, unsigned rank) {
  return {fold(b, Window(op, rank), op.getX(), b.getResultSizes())};
}

static Value buildCol2imGrad(Decomposer &b, Col2imGradOp op, unsigned rank) {
  return unfold(b, Window(op, rank), op.getCotangent(), b.getResultSizes());
}

void SgradDialect::addPoolingOps() {
  addOps<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Ops/PoolingOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/PoolingOps.cpp.inc"
