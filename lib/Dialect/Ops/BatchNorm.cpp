//===- BatchNorm.cpp - Batch normalisation --------------------------------===//

#include "Axes.h"
#include "OpSupport.h"
#include "SparseGrad/Dialect/Ops/ReductionOps.h"

using namespace mlir;

namespace sgrad {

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

} // namespace sgrad
