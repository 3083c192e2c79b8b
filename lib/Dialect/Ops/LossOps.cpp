//===- LossOps.cpp - Loss functions ---------------------------------------===//

#include "SparseGrad/Dialect/Ops/LossOps.h"
#include "OpSupport.h"
#include "SparseGrad/Dialect/Ops/ReductionOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

static void yieldLoss(ShapeRule &rule, Reduction reduction, Exprs sizes) {
  rule.yield(reduction == Reduction::None ? sizes : Exprs());
}

static Value reduceLoss(Emitter &b, Reduction reduction, Value losses) {
  if (reduction == Reduction::None)
    return losses;
  return reduction == Reduction::Mean ? b.infer<MeanOp>(losses)
                                      : b.infer<SumOp>(losses);
}

//===----------------------------------------------------------------------===//
// Pointwise losses
//===----------------------------------------------------------------------===//

static void checkPointwiseLoss(ShapeRule &rule, Operation *op,
                               Reduction reduction) {
  Sizes sizes = rule.getSizes(op->getOperand(0));
  rule.match(op->getOperand(1), sizes, "'x'");
  yieldLoss(rule, reduction, sizes);
}

static Expr smoothL1(Expr difference, double beta) {
  Expr distance = abs(difference);
  if (beta == 0)
    return distance;
  return select(distance >= beta, distance - 0.5 * beta,
                square(difference) * (0.5 / beta));
}

void BinaryCrossEntropyOp::checkShapes(ShapeRule &rule) {
  if (getWeight())
    rule.broadcast(getWeight(), rule.getSizes(getX()), "'x'");
  checkPointwiseLoss(rule, *this, getReduction());
}

Values BinaryCrossEntropyOp::decompose(Decomposer &b) {
  Value low = b.materialize(0.0), high = b.materialize(1.0);
  for (auto [tensor, name] : {std::pair(getX(), "x"), {getTarget(), "target"}})
    rt::CheckRangeOp::create(b, tensor, low, high, low, ValueRange(),
                             (Twine("'sgrad.binary_cross_entropy' op '") +
                              name + "' holds {}, which is not a probability")
                                 .str());
  return {reduceLoss(b, getReduction(), b.map(getOperands(), [](Exprs in) {
    Expr x = in[0], t = in[1];
    Expr loss = (t - 1) * max(log1p(-x), -100) - t * max(log(x), -100);
    return in.size() > 2 ? loss * in[2] : loss;
  }))};
}

// PyTorch's gradient of x is not that of the clamped logarithms: it stays large
// where x saturates, so that training can leave.
Values BinaryCrossEntropyGradOp::decompose(Decomposer &b) {
  Values gradients = differentiateForwardOp(b, *this, kInfo);
  Expr count =
      getReduction() == Reduction::Mean ? product(b.getSizes(getX())) : 1;
  for (auto [index, gradient] : llvm::zip(getWrt(), gradients))
    if (index == 0)
      gradient = b.map(getOperands(), [&](Exprs in) {
        Expr g = in[0] / count, x = in[1], t = in[2];
        Expr slope = g * (x - t) / max((1 - x) * x, 1e-12f);
        return in.size() > 3 ? slope * in[3] : slope;
      });
  return gradients;
}

//===----------------------------------------------------------------------===//
// Losses over classes
//===----------------------------------------------------------------------===//

/// x is [N, C], or [C] with a target of rank 0.
template <typename Op>
static void checkClassLoss(ShapeRule &rule, Op op) {
  bool isBatched = getRank(op.getX()) != 1;
  rule.match(op.getX(), isBatched ? "N C" : "C");
  rule.match(op.getTarget(), isBatched ? "N" : "");
  rule.match(op.getWeight(), "C");
  yieldLoss(rule, op.getReduction(), rule.get(isBatched ? "N" : ""));
}

namespace {
/// The targets of an `nll_loss`, for it and for its backward op.
struct Targets {
  template <typename Op>
  Targets(Emitter &b, Op op, StringRef name)
      : b(b), x(op.getX()), target(op.getTarget()), weight(op.getWeight()),
        classDim(getRank(x) > 1), ignored(op.getIgnoreIndex()),
        sizes(b.getSizes(target)) {
    b.checkIndices(target, ("'" + name + "' op target").str(),
                   b.getSize(x, classDim), 0, ignored);
  }

  Expr getClass(Exprs i) const {
    return convert(b, b.at(target, i), b.getI64Type());
  }
  Expr counts(Exprs i) const { return getClass(i) != ignored; }
  Expr getWeight(Exprs i) const {
    return weight ? b.read(weight, getClass(i), counts(i))
                  : convert(b, counts(i), getElementType(x));
  }
  Value sumWeights() const {
    return b.infer<SumOp>(
        b.generate(sizes, [&](Exprs i) { return getWeight(i); }));
  }

  Emitter &b;
  Value x, target, weight;
  int64_t classDim, ignored;
  Sizes sizes;
};
} // namespace

template <typename Op>
static Value buildNllLoss(Emitter &b, Op op) {
  Targets targets(b, op, op.getOperationName());
  Value losses = b.generate(targets.sizes, [&](Exprs i) {
    Sizes indices = join({i.take_front(targets.classDim), targets.getClass(i),
                          i.drop_front(targets.classDim)});
    return 0 -
           targets.getWeight(i) * b.read(op.getX(), indices, targets.counts(i));
  });
  if (op.getReduction() != Reduction::Mean)
    return reduceLoss(b, op.getReduction(), losses);
  Value total = targets.sumWeights();
  return b.map({b.infer<SumOp>(losses), total},
               [](Exprs in) { return in[0] / in[1]; });
}

/// The gradient of x is a formula, which fuses with that of a `log_softmax`.
/// The decomposition's own would be a scatter.
template <typename GradOp>
static Values buildNllLossGradients(Decomposer &b, GradOp op) {
  if (op.getWrt() != ArrayRef<int64_t>(int64_t(0)))
    return differentiateForwardOp(b, op, GradOp::kInfo);
  Targets targets(b, op, GradOp::kInfo.forwardName);
  Value g = op.getCotangent();
  if (op.getReduction() == Reduction::Mean)
    g = b.map({g, targets.sumWeights()},
              [](Exprs in) { return in[0] / in[1]; });
  Value shares = b.generate(targets.sizes, [&](Exprs i) {
    return select(targets.counts(i),
                  0 - b.broadcastAt(g, i) * targets.getWeight(i), 0);
  });
  return {b.generate(b.getSizes(op.getX()), [&](Exprs all) {
    Sizes i = join({all.take_front(targets.classDim),
                    all.drop_front(targets.classDim + 1)});
    return select(targets.getClass(i) == all[targets.classDim], b.at(shares, i),
                  0);
  })};
}

void NllLossOp::checkShapes(ShapeRule &rule) { checkClassLoss(rule, *this); }

void NllLoss2dOp::checkShapes(ShapeRule &rule) {
  rule.match(getX(), "N C H W");
  rule.match(getTarget(), "N H W");
  rule.match(getWeight(), "C");
  yieldLoss(rule, getReduction(), rule.get("N H W"));
}

void MultiMarginLossOp::checkShapes(ShapeRule &rule) {
  rule.require(getP() == 1 || getP() == 2, "'p' must be 1 or 2, but is {}",
               {getP()});
  checkClassLoss(rule, *this);
}

Values MultiMarginLossOp::decompose(Decomposer &b) {
  Expr classes = b.getSize(getX(), -1);
  b.checkIndices(getTarget(), "'sgrad.multi_margin_loss' op target", classes);
  Sizes rows = b.getSizes(getTarget());
  Value chosen = b.generate(rows, [&](Exprs i) {
    return b.read(getX(), join({i, b.at(getTarget(), i)}));
  });
  Value sums = b.reduce(Combiner::Sum, rows, classes, [&](Exprs i, Exprs c) {
    Expr excess = getMargin() - b.at(chosen, i) + b.at(getX(), join({i, c}));
    Expr counts = excess > 0 && c[0] != b.at(getTarget(), i);
    return select(counts, pow(excess, getP()), 0);
  });
  return {reduceLoss(b, getReduction(), b.generate(rows, [&](Exprs i) {
    Expr loss = b.at(sums, i) / classes;
    return getWeight() ? loss * b.read(getWeight(), b.at(getTarget(), i))
                       : loss;
  }))};
}

void MultilabelMarginLossOp::checkShapes(ShapeRule &rule) {
  bool isBatched = getRank(getX()) != 1;
  rule.match(getX(), isBatched ? "N C" : "C");
  rule.match(getTarget(), isBatched ? "N C" : "C");
  yieldLoss(rule, getReduction(), rule.get(isBatched ? "N" : ""));
}

Values MultilabelMarginLossOp::decompose(Decomposer &b) {
  Sizes sizes = b.getSizes(getX());
  Exprs rows = Exprs(sizes).drop_back();
  Expr classes = sizes.back();
  b.checkIndices(getTarget(), "'sgrad.multilabel_margin_loss' op target",
                 classes, -1);

  Value counts = b.reduce(Combiner::Min, rows, classes, [&](Exprs i, Exprs j) {
    return select(b.at(getTarget(), join({i, j})) < 0, j[0], classes);
  });
  auto isListed = [&](Exprs i, Expr j) { return j < b.at(counts, i); };
  Value isTarget =
      b.reduce(Combiner::Max, sizes, classes, [&](Exprs i, Exprs j) {
        return isListed(i.drop_back(), j[0]) &&
               b.at(getTarget(), join({i.drop_back(), j})) == i.back();
      });
  Value chosen = b.generate(sizes, [&](Exprs i) {
    return b.read(getX(), join({i.drop_back(), b.at(getTarget(), i)}),
                  isListed(i.drop_back(), i.back()));
  });
  Value sums =
      b.reduce(Combiner::Sum, rows, {classes, classes}, [&](Exprs i, Exprs j) {
        Sizes other = join({i, j[1]});
        Expr excess = 1 - b.at(chosen, join({i, j[0]})) + b.at(getX(), other);
        return select(excess > 0 && isListed(i, j[0]) && !b.at(isTarget, other),
                      excess, 0);
      });
  return {reduceLoss(b, getReduction(),
                     b.map(sums, [&](Exprs in) { return in[0] / classes; }))};
}

void SgradDialect::addLossOps() {
  addOps<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Ops/LossOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/LossOps.cpp.inc"
