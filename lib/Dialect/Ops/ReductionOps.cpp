//===- ReductionOps.cpp - Sums and extrema --------------------------------===//

#include "SparseGrad/Dialect/Ops/ReductionOps.h"
#include "Axes.h"
#include "OpSupport.h"

using namespace mlir;

namespace sgrad {

static void checkReduction(ShapeRule &rule, Value x,
                           std::optional<ArrayRef<int64_t>> dims, bool keep,
                           bool needsElements, Type element = {},
                           bool staysSparse = false) {
  llvm::SmallDenseSet<int64_t> seen;
  for (int64_t dim : dims.value_or(ArrayRef<int64_t>()))
    rule.require(seen.insert(rule.getDim(dim, x)).second,
                 "'dims' lists dimension {} twice", {dim});
  if (rule.failed())
    return;
  Axes axes(getRank(x), dims, keep);
  Sizes sizes = rule.getSizes(x);
  for (auto [dim, size] : llvm::enumerate(sizes))
    if (needsElements && axes.isReduced(dim))
      rule.require(size > 0, "cannot reduce over dimension {}, which is empty",
                   {dim});
  unsigned sparseRank = 0;
  for (unsigned dim : llvm::seq(getSparseRank(x.getType())))
    sparseRank += staysSparse && (keep || !axes.isReduced(dim));
  rule.yield(axes.getKept(sizes, 1), sparseRank,
             element ? element : getElementType(x));
}

void SumOp::checkShapes(ShapeRule &rule) {
  // Without a result yet, its type is inferred, and is dense.
  checkReduction(rule, getX(), getDims(), getKeepDims(),
                 /*needsElements=*/false, /*element=*/{},
                 /*staysSparse=*/getOperation()->getNumResults() &&
                     isSparse(getType()));
}

/// Adds up the entries of `x` that differ only in the dimensions of `op`. Their
/// blocks have been summed already.
static Value mergeEntries(Decomposer &b, SumOp op, SparseParts x) {
  Axes axes(op);
  Exprs sizes = b.getResultSizes();
  Expr count = x.getNumEntries(b);
  x.values = b.view(
      x.values, join({count, sizes.drop_front(getSparseRank(op.getType()))}));
  Values coordinates;
  bool merges = false;
  for (unsigned dim : llvm::seq(x.rank)) {
    merges |= axes.isReduced(dim);
    if (!axes.isReduced(dim))
      coordinates.push_back(x.getCoordinates(b, dim));
    else if (op.getKeepDims())
      coordinates.push_back(b.fill(count, b.getI64Type(), 0));
  }
  if (merges)
    x = SparseParts::fromCoordinates(b, coordinates, x.values, sizes);
  return x.assemble(b, op.getType());
}

Values SumOp::decompose(Decomposer &b) {
  Axes axes(*this);
  if (!isSparse(getX()))
    return {axes.reduce(b, Combiner::Sum, getX())};

  SparseParts x = SparseParts::of(b, getX());
  Sizes sizes = b.getSizes(getX()), keptSizes;
  SmallVector<int64_t> keptDims, storedDims;
  for (int64_t dim : llvm::seq(getRank(getX()))) {
    if (dim < x.rank && !axes.isReduced(dim)) {
      keptDims.push_back(dim);
      keptSizes.push_back(sizes[dim]);
    } else if (dim >= x.rank && axes.isReduced(dim)) {
      storedDims.push_back(getStoredAxis(getX(), dim));
    }
  }
  if (keptDims.empty() && !isSparse(getType()))
    storedDims.push_back(0);
  Value sum = x.values;
  if (!storedDims.empty())
    sum = Axes(getRank(sum), storedDims).reduce(b, Combiner::Sum, sum);
  if (isSparse(getType()))
    return {mergeEntries(b, *this, x.withValues(sum))};
  if (!keptDims.empty())
    sum =
        b.scatter(x.getPositions(b, keptDims, sizes), sum, product(keptSizes));
  return {b.view(sum, b.getResultSizes())};
}

void MeanOp::checkShapes(ShapeRule &rule) {
  checkReduction(rule, getX(), getDims(), getKeepDims(),
                 /*needsElements=*/false);
}

Values MeanOp::decompose(Decomposer &b) {
  // The dense count of a sparse tensor may not fit an integer.
  Expr count = b.wrap(b.materialize(1.0));
  for (Expr size : Axes(*this).getReduced(b.getSizes(getX())))
    count = count * size;
  count = convert(b, count, getType().getElementType());
  Value sum =
      SumOp::create(b, getType(), getX(), getDimsAttr(), getKeepDimsAttr());
  return {b.map(sum, [&](Exprs in) { return in[0] / count; })};
}

/// The place of the element at `indices` among those that it is reduced with.
static Expr getPlace(Emitter &b, const Axes &axes, Exprs sizes, Exprs indices) {
  Sizes reduced = axes.getReduced(sizes);
  // A vector holds twice as many of these.
  bool isShort = product(reduced).getInteger().value_or(INT64_MAX) < INT32_MAX;
  return convert(b, linearize(axes.getReduced(indices), reduced),
                 b.getIntegerType(isShort ? 32 : 64));
}

/// The place of the first element that is a NaN or equals its `extremum`.
static Value findFirst(Emitter &b, const Axes &axes, Value x, Value extremum) {
  Sizes sizes = b.getSizes(x);
  return axes.reduce(b, Combiner::Min, sizes, [&](Exprs i) {
    Expr element = b.at(x, i);
    return select(element == axes.at(b, extremum, i) || element != element,
                  getPlace(b, axes, sizes, i), product(axes.getReduced(sizes)));
  });
}

template <typename GradOp>
static Value buildExtremumGrad(Emitter &b, GradOp op) {
  Axes axes(op);
  Sizes sizes = b.getSizes(op.getX());
  if (op->getAttr(kFirstWinsAttr) == b.getBoolAttr(true)) {
    Value first = findFirst(b, axes, op.getX(), op.getResult());
    return b.generate(sizes, [&](Exprs i) {
      return select(getPlace(b, axes, sizes, i) == axes.at(b, first, i),
                    axes.at(b, op.getCotangent(), i), 0);
    });
  }
  auto isChosen = [&](Exprs i) {
    return b.at(op.getX(), i) == axes.at(b, op.getResult(), i);
  };
  Value ties = axes.reduce(b, Combiner::Sum, sizes, [&](Exprs i) {
    return convert(b, isChosen(i), b.getI64Type());
  });
  Value share =
      b.map({op.getCotangent(), ties}, [](Exprs in) { return in[0] / in[1]; });
  // With a NaN nothing is chosen, and as in PyTorch the gradient is NaN.
  return b.generate(sizes, [&](Exprs i) {
    return select(isChosen(i) || axes.at(b, ties, i) == 0,
                  axes.at(b, share, i) * isChosen(i), 0);
  });
}

void MaxOp::checkShapes(ShapeRule &rule) {
  checkReduction(rule, getX(), getDims(), getKeepDims(),
                 /*needsElements=*/true);
}

Values MaxOp::decompose(Decomposer &b) {
  return {Axes(*this).reduce(b, Combiner::Max, getX())};
}

Values MaxGradOp::decompose(Decomposer &b) {
  return {buildExtremumGrad(b, *this)};
}

void MinOp::checkShapes(ShapeRule &rule) {
  checkReduction(rule, getX(), getDims(), getKeepDims(),
                 /*needsElements=*/true);
}

Values MinOp::decompose(Decomposer &b) {
  return {Axes(*this).reduce(b, Combiner::Min, getX())};
}

Values MinGradOp::decompose(Decomposer &b) {
  return {buildExtremumGrad(b, *this)};
}

void ArgmaxOp::checkShapes(ShapeRule &rule) {
  int64_t dim = getDim();
  checkReduction(rule, getX(), ArrayRef(dim), getKeepDims(),
                 /*needsElements=*/true, IntegerType::get(getContext(), 64));
}

Values ArgmaxOp::decompose(Decomposer &b) {
  int64_t dim = normalizeDim(getDim(), getX());
  Axes axes(getRank(getX()), ArrayRef(dim), getKeepDims());
  Value first =
      findFirst(b, axes, getX(), axes.reduce(b, Combiner::Max, getX()));
  return {b.map(first,
                [&](Exprs in) { return convert(b, in[0], b.getI64Type()); })};
}

void SgradDialect::addReductionOps() {
  addOps<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Ops/ReductionOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/ReductionOps.cpp.inc"
