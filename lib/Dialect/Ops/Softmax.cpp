//===- Softmax.cpp - softmax, log_softmax and segment_softmax -------------===//

#include "Axes.h"
#include "OpSupport.h"
#include "SparseGrad/Dialect/Ops/ReductionOps.h"

using namespace mlir;

namespace sgrad {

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

  /// The slices of a dense tensor along `axis` that have one of `ids`.
  Groups(Emitter &b, Value ids, Expr count, int64_t axis)
      : b(b), ids(ids), count(count), idAxis(axis) {}

  Value reduce(Combiner combiner, Value stored) const {
    return ids ? b.scatter(ids, stored, count, idAxis, combiner)
               : axes->reduce(b, combiner, stored);
  }

  /// Applies `formula` to elements of `stored`, then their groups'
  /// `statistics`.
  Value map(ValueRange stored, ValueRange statistics,
            function_ref<Expr(Exprs)> formula) const {
    Values taken;
    for (Value statistic : statistics)
      taken.push_back(ids ? b.take(statistic, ids, idAxis) : statistic);
    return b.generate(b.getSizes(stored.front()), [&](Exprs i) {
      Sizes in;
      for (Value tensor : stored)
        in.push_back(b.at(tensor, i));
      for (Value statistic : taken)
        in.push_back(ids ? b.at(statistic, i) : axes->at(b, statistic, i));
      return formula(in);
    });
  }

  /// x less its group's maximum, so that no exponential overflows. Unless it
  /// `isSafe`, that is NaN for a group of only -inf.
  Value shift(Value x, bool isSafe = true) const {
    return map(x, reduce(Combiner::Max, x), [&](Exprs in) {
      return in[0] - (isSafe ? select(in[1] == -INFINITY, 0, in[1]) : in[1]);
    });
  }

private:
  Emitter &b;
  std::optional<Axes> axes;
  /// Each entry's group, where the groups run along a sparse dimension.
  Value ids;
  Expr count;
  int64_t idAxis = 0;
};
} // namespace

static Value buildSoftmax(Emitter &b, const Groups &groups, Value x,
                          bool isSafe) {
  Value powers =
      b.map(groups.shift(x, isSafe), [](Exprs in) { return exp(in[0]); });
  return groups.map(powers, groups.reduce(Combiner::Sum, powers), [](Exprs in) {
    return in[0] / select(in[1] == 0, 1, in[1]);
  });
}

/// `stored` is the result and then its cotangent.
static Value buildSoftmaxGradient(Emitter &b, const Groups &groups,
                                  ValueRange stored) {
  Value terms = b.map(stored, [](Exprs in) { return in[0] * in[1]; });
  return groups.map(stored, groups.reduce(Combiner::Sum, terms),
                    [](Exprs in) { return in[0] * (in[1] - in[2]); });
}

Values SoftmaxOp::decompose(Decomposer &b) {
  Groups groups(b, getX(), getDim());
  return {transformStored(b, getType(), getX(), [&](Values x) {
    return buildSoftmax(b, groups, x[0], isSafeSoftmax(*this));
  })};
}

Values SoftmaxGradOp::decompose(Decomposer &b) {
  Groups groups(b, getResult(), getDim());
  return {transformStored(b, getType(0), {getResult(), getCotangent()},
                          [&](const Values &stored) {
                            return buildSoftmaxGradient(b, groups, stored);
                          })};
}

void SegmentSoftmaxOp::checkShapes(ShapeRule &rule) {
  int64_t dim = rule.getDim(getDim(), getX());
  rule.match(getIndices(), "n");
  Expr count = rule.getScalar(getCount());
  if (!rule.require(count >= 0, "'count' is {}, which is negative", count))
    return;
  Expr slices = rule.getSizes(getX())[dim];
  rule.require(rule["n"] == slices,
               "'indices' has {} elements, but 'x' has {} slices",
               {rule["n"], slices});
  rule.yieldLike(getX());
}

template <typename Op>
static Groups getSegments(Emitter &b, Op op) {
  Expr count = b.wrap(op.getCount());
  b.checkIndices(op.getIndices(), "'sgrad.segment_softmax' op index", count);
  return {b, op.getIndices(), count, normalizeDim(op.getDim(), op.getX())};
}

Values SegmentSoftmaxOp::decompose(Decomposer &b) {
  return {buildSoftmax(b, getSegments(b, *this), getX(), isSafeSoftmax(*this))};
}

Values SegmentSoftmaxGradOp::decompose(Decomposer &b) {
  return {buildSoftmaxGradient(b, getSegments(b, *this),
                               {getResult(), getCotangent()})};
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

} // namespace sgrad
