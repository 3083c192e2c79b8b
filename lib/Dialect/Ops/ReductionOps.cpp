//===- ReductionOps.cpp - Reductions and normalisation --------------------===//

#include "SparseGrad/Dialect/Ops/ReductionOps.h"
#include "OpSupport.h"

using namespace mlir;

namespace sgrad {
namespace {

/// Splits the dimensions of a dense tensor into those kept and those reduced.
class Axes {
public:
  Axes(int64_t rank, std::optional<ArrayRef<int64_t>> dims, bool keep = false)
      : reduced(rank, !dims), keep(keep) {
    for (int64_t dim : dims.value_or(ArrayRef<int64_t>()))
      reduced[dim < 0 ? dim + rank : dim] = true;
  }
  template <typename Op>
  explicit Axes(Op op)
      : Axes(getRank(op.getX()), op.getDims(), op.getKeepDims()) {}
  static Axes allBut(int64_t rank, int64_t dim) {
    Axes axes(rank, std::nullopt);
    axes.reduced[dim] = false;
    return axes;
  }

  bool isReduced(int64_t dim) const { return reduced[dim]; }
  /// Of the sizes or indices `all`; a kept reduced dimension is `unit`.
  Sizes getKept(Exprs all, int64_t unit) const {
    Sizes kept;
    for (auto [element, isGone] : llvm::zip_equal(all, reduced))
      if (!isGone || keep)
        kept.push_back(isGone ? unit : element);
    return kept;
  }
  Sizes getReduced(Exprs all) const {
    Sizes gone;
    for (auto [element, isGone] : llvm::zip_equal(all, reduced))
      if (isGone)
        gone.push_back(element);
    return gone;
  }

  /// Combines `term`, a formula of all the indices.
  Value reduce(Emitter &b, Combiner combiner, Exprs sizes,
               function_ref<Expr(Exprs)> term) const {
    return b.reduce(combiner, getKept(sizes, 1), getReduced(sizes),
                    [&](Exprs outer, Exprs inner) {
                      Sizes indices;
                      for (bool isGone : reduced) {
                        if (isGone && keep)
                          outer.consume_front();
                        indices.push_back(
                            (isGone ? inner : outer).consume_front());
                      }
                      return term(indices);
                    });
  }
  Value reduce(Emitter &b, Combiner combiner, Value x) const {
    return reduce(b, combiner, b.getSizes(x),
                  [&](Exprs i) { return b.at(x, i); });
  }
  /// The element of a reduction's result that `indices` contribute to.
  Expr at(Emitter &b, Value result, Exprs indices) const {
    return b.at(result, getKept(indices, 0));
  }

private:
  SmallVector<bool> reduced;
  bool keep;
};

} // namespace

//===----------------------------------------------------------------------===//
// Sums and extrema
//===----------------------------------------------------------------------===//

static void checkReduction(ShapeRule &rule, Value x,
                           std::optional<ArrayRef<int64_t>> dims, bool keep,
                           bool needsElements, Type element = {}) {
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
  rule.yield(axes.getKept(sizes, 1), 0, element ? element : getElementType(x));
}

void SumOp::checkShapes(ShapeRule &rule) {
  checkReduction(rule, getX(), getDims(), getKeepDims(),
                 /*needsElements=*/false);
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
  if (keptDims.empty())
    storedDims.push_back(0);
  Value sum = x.values;
  if (!storedDims.empty())
    sum = Axes(getRank(sum), storedDims).reduce(b, Combiner::Sum, sum);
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

template <typename GradOp>
static Value buildExtremumGrad(Emitter &b, GradOp op) {
  Axes axes(op);
  Sizes sizes = b.getSizes(op.getX());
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
  Value largest = axes.reduce(b, Combiner::Max, getX());
  return {axes.reduce(b, Combiner::Min, b.getSizes(getX()), [&](Exprs i) {
    Expr x = b.at(getX(), i);
    return select(x == axes.at(b, largest, i) || x != x,
                  convert(b, i[dim], b.getI64Type()), INT64_MAX);
  })};
}

//===----------------------------------------------------------------------===//
// Softmax
//===----------------------------------------------------------------------===//

namespace {
/// The sets of stored elements that a softmax normalises together.
class Groups {
public:
  Groups(Emitter &b, Value x, int64_t dim) : b(b) {
    dim = normalizeDim(dim, x);
    int64_t sparseRank = getSparseRank(x.getType());
    int64_t axis = dim < sparseRank ? 0 : getStoredAxis(x, dim);
    axes.emplace(getStoredAxis(x, getRank(x)), ArrayRef(axis));
    if (dim >= sparseRank || sparseRank == 1)
      return;

    SparseParts parts = SparseParts::of(b, x);
    Values coordinates = parts.getCoordinates(b);
    Sizes sizes = b.getSizes(x);
    sizes.resize(sparseRank);
    coordinates.erase(coordinates.begin() + dim);
    sizes.erase(sizes.begin() + dim);
    ids = coordinates.front();
    count = sizes.front();
    if (sparseRank > 2) {
      std::tie(parts.pattern, ids) = buildPattern(b, coordinates, sizes);
      count = parts.getNumEntries(b);
    }
  }

  Value reduce(Combiner combiner, Value stored) const {
    return ids ? b.scatter(ids, stored, count, 0, combiner)
               : axes->reduce(b, combiner, stored);
  }

  /// Applies `formula` to elements of `stored`, then their groups'
  /// `statistics`.
  Value map(ValueRange stored, ValueRange statistics,
            function_ref<Expr(Exprs)> formula) const {
    Values taken;
    for (Value statistic : statistics)
      taken.push_back(ids ? b.take(statistic, ids) : statistic);
    return b.generate(b.getSizes(stored.front()), [&](Exprs i) {
      Sizes in;
      for (Value tensor : stored)
        in.push_back(b.at(tensor, i));
      for (Value statistic : taken)
        in.push_back(ids ? b.at(statistic, i) : axes->at(b, statistic, i));
      return formula(in);
    });
  }

  /// x less its group's maximum, so that no exponential overflows.
  Value shift(Value x) const {
    return map(x, reduce(Combiner::Max, x), [](Exprs in) {
      return in[0] - select(in[1] == -INFINITY, 0, in[1]);
    });
  }

private:
  Emitter &b;
  std::optional<Axes> axes;
  /// Each entry's group, where the groups run along a sparse dimension.
  Value ids;
  Expr count;
};
} // namespace

Values SoftmaxOp::decompose(Decomposer &b) {
  Groups groups(b, getX(), getDim());
  return {transformStored(b, getType(), getX(), [&](Values x) {
    Value powers =
        b.map(groups.shift(x[0]), [](Exprs in) { return exp(in[0]); });
    return groups.map(
        powers, groups.reduce(Combiner::Sum, powers),
        [](Exprs in) { return in[0] / select(in[1] == 0, 1, in[1]); });
  })};
}

Values SoftmaxGradOp::decompose(Decomposer &b) {
  Groups groups(b, getResult(), getDim());
  return {transformStored(
      b, getType(0), {getResult(), getCotangent()}, [&](Values stored) {
        Value terms = b.map(stored, [](Exprs in) { return in[0] * in[1]; });
        return groups.map(stored, groups.reduce(Combiner::Sum, terms),
                          [](Exprs in) { return in[0] * (in[1] - in[2]); });
      })};
}

Values LogSoftmaxOp::decompose(Decomposer &b) {
  Groups groups(b, getX(), getDim());
  return {transformStored(b, getType(), getX(), [&](Values x) {
    Value shifted = groups.shift(x[0]);
    Value sums = groups.reduce(
        Combiner::Sum, b.map(shifted, [](Exprs in) { return exp(in[0]); }));
    return groups.map(shifted, b.map(sums, [](Exprs in) { return log(in[0]); }),
                      [](Exprs in) { return in[0] - in[1]; });
  })};
}

Values LogSoftmaxGradOp::decompose(Decomposer &b) {
  Groups groups(b, getResult(), getDim());
  return {transformStored(
      b, getType(0), {getResult(), getCotangent()}, [&](Values stored) {
        return groups.map(stored, groups.reduce(Combiner::Sum, stored[1]),
                          [](Exprs in) { return in[1] - exp(in[0]) * in[2]; });
      })};
}

//===----------------------------------------------------------------------===//
// Batch normalisation
//===----------------------------------------------------------------------===//

/// Returns the number of channels.
template <typename Op>
static Expr checkNormalization(ShapeRule &rule, Op op) {
  int64_t dim = rule.getDim(op.getChannelDim(), op.getX());
  rule.require(op.getEps() >= 0, "'eps' must not be negative, but is {}",
               {op.getEps()});
  if (!rule.require(dim >= getSparseRank(op.getX().getType()),
                    "the channels must be a dense dimension, but {} is sparse",
                    {dim}))
    return {};
  Expr channels = rule.getSizes(op.getX())[dim];
  for (Value perChannel : op->getOperands().drop_front())
    rule.match(perChannel, channels, "a list of x's channels");
  rule.yieldLike(op.getX());
  return channels;
}

namespace {
/// What is stored of a tensor, seen as channels.
struct Channels {
  template <typename Op>
  Channels(Emitter &b, Op op, Value stored)
      : b(b), x(stored), sizes(b.getSizes(x)), eps(op.getEps()),
        axis(getStoredAxis(op.getX(),
                           normalizeDim(op.getChannelDim(), op.getX()))),
        axes(Axes::allBut(getRank(x), axis)),
        count(max(product(axes.getReduced(sizes)), 1)) {}

  Expr at(Value perChannel, Exprs i) const { return b.at(perChannel, i[axis]); }
  Value sum(function_ref<Expr(Exprs)> term) const {
    return axes.reduce(b, Combiner::Sum, sizes, term);
  }
  Value average(function_ref<Expr(Exprs)> term) const {
    return b.map(sum(term), [&](Exprs in) { return in[0] / count; });
  }
  Expr getCentred(Value mean, Exprs i) const {
    return b.at(x, i) - at(mean, i);
  }
  std::pair<Value, Value> getMoments() const {
    Value mean = average([&](Exprs i) { return b.at(x, i); });
    return {mean,
            average([&](Exprs i) { return square(getCentred(mean, i)); })};
  }
  Value normalize(Value scale, Value bias, Value mean, Value variance) const {
    Value factor = b.map({scale, variance},
                         [&](Exprs in) { return in[0] / sqrt(in[1] + eps); });
    return b.generate(sizes, [&](Exprs i) {
      return getCentred(mean, i) * at(factor, i) + at(bias, i);
    });
  }

  Emitter &b;
  Value x;
  Sizes sizes;
  double eps;
  int64_t axis;
  Axes axes;
  Expr count;
};
} // namespace

void BatchNormOp::checkShapes(ShapeRule &rule) {
  Expr channels = checkNormalization(rule, *this);
  rule.yield(channels);
  rule.yield(channels);
}

Values BatchNormOp::decompose(Decomposer &b) {
  Value mean, variance;
  Value y =
      transformStored(b, getResult().getType(), getX(), [&](Values stored) {
        Channels channels(b, *this, stored[0]);
        std::tie(mean, variance) = channels.getMoments();
        return channels.normalize(getScale(), getBias(), mean, variance);
      });
  return {y, mean, variance};
}

// Two sums and one more pass, where the decomposition's own gradient takes
// five.
Values BatchNormGradOp::decompose(Decomposer &b) {
  Value scaleGradient, biasGradient;
  Value xGradient = transformStored(
      b, getX().getType(), {getX(), getCotangent()}, [&](Values stored) {
        Channels channels(b, *this, stored[0]);
        Value g = stored[1], mean, variance;
        std::tie(mean, variance) = channels.getMoments();
        Value inverse = b.map(
            variance, [&](Exprs in) { return 1 / sqrt(in[0] + getEps()); });
        auto times = [](Exprs in) { return in[0] * in[1]; };
        Value factor = b.map({getScale(), inverse}, times);
        biasGradient = channels.sum([&](Exprs i) { return b.at(g, i); });
        scaleGradient =
            b.map({inverse, channels.sum([&](Exprs i) {
                     return b.at(g, i) * channels.getCentred(mean, i);
                   })},
                  times);

        Value offset =
            b.map({getMeanCotangent(), factor, biasGradient}, [&](Exprs in) {
              return (in[0] - in[1] * in[2]) / channels.count;
            });
        Value slope =
            b.map({getVarianceCotangent(), factor, inverse, scaleGradient},
                  [&](Exprs in) {
                    return (2 * in[0] - in[1] * in[2] * in[3]) / channels.count;
                  });
        return b.generate(channels.sizes, [&](Exprs i) {
          return b.at(g, i) * channels.at(factor, i) + channels.at(offset, i) +
                 channels.getCentred(mean, i) * channels.at(slope, i);
        });
      });
  return selectGradients(getWrt(), {xGradient, scaleGradient, biasGradient});
}

void BatchNormInferenceOp::checkShapes(ShapeRule &rule) {
  checkNormalization(rule, *this);
}

Values BatchNormInferenceOp::decompose(Decomposer &b) {
  return {transformStored(b, getType(), getX(), [&](Values stored) {
    return Channels(b, *this, stored[0])
        .normalize(getScale(), getBias(), getMean(), getVariance());
  })};
}

void SgradDialect::addReductionOps() {
  addOperations<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Ops/ReductionOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/ReductionOps.cpp.inc"
