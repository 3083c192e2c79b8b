//===- Attention.cpp - Attention over a pattern ---------------------------===//

#include "OpSupport.h"
#include "Products.h"
#include "SparseGrad/Dialect/Ops/ProductOps.h"
#include "SparseGrad/Dialect/Ops/ProgramOps.h"
#include "SparseGrad/Dialect/Ops/RandomOps.h"
#include "SparseGrad/Dialect/Ops/ReductionOps.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"

using namespace mlir;

namespace sgrad {

void AttentionOp::checkShapes(ShapeRule &rule) {
  rule.require(getP() >= 0 && getP() <= 1, "'p' is {}, which is outside [0, 1]",
               {getP()});
  rule.require(getSparseRank(getMask().getType()) >= 2,
               "'mask' must have sparse rows and columns");
  // Only the pattern matters, so the mask's blocks are matched but not used.
  std::string maskDims = "B* N M";
  for (int64_t dim : llvm::seq<int64_t>(getSparseRank(getMask().getType()),
                                        getRank(getMask())))
    maskDims += " _block" + std::to_string(dim);
  rule.match(getMask(), maskDims);
  rule.match(getValue(), "B* M H* F");
  rule.match(getQuery(), getAdditive() ? "B* N H*" : "B* N H* K");
  rule.match(getKey(), getAdditive() ? "B* M H*" : "B* M H* K");
  for (Value extra : getMasks())
    rule.broadcast(extra, rule.get("B* N M"), "'mask'");
  rule.yield(rule.get("B* N H* F"));
  rule.yield(rule.get("B* N H*"));
}

template <typename Op>
static Value getDropout(Emitter &b, Op op) {
  return b.materialize(select(b.wrap(op.getTraining()), op.getP(), 0.0));
}

/// The entries of the mask that every further mask leaves, in row order.
template <typename Op>
static SparseParts getAttendedEntries(Emitter &b, Op op) {
  SparseParts mask = SparseParts::of(b, op.getMask()).inRowOrder(b);
  if (op.getMasks().empty())
    return mask;
  int64_t rank = mask.rank;
  Values samples;
  for (Value extra : op.getMasks())
    samples.push_back(mask.sample(
        b, extra, llvm::to_vector(llvm::seq(rank - getRank(extra), rank)),
        rank));
  return mask.filter(b, b.map(samples, [](Exprs in) {
    Expr isKept = true;
    for (Expr flag : in)
      isKept = isKept && flag != 0;
    return isKept;
  }));
}

/// Of each row of `scores`. No gradient flows from it.
static Value buildLogSumExp(Emitter &b, const SparseParts &scores,
                            Exprs sizes) {
  auto dims = llvm::to_vector(llvm::seq<int64_t>(scores.rank - 1));
  Value rows = scores.getPositions(b, dims, sizes);
  Value values = b.infer<StopGradientOp>(scores.values);
  Expr count = product(sizes.take_front(dims.size()));
  Value shifts =
      b.map(b.scatter(rows, values, count, /*axis=*/0, Combiner::Max),
            [](Exprs in) { return select(in[0] > -INFINITY, in[0], 0); });
  Value terms = b.map({values, b.take(shifts, rows)},
                      [](Exprs in) { return exp(in[0] - in[1]); });
  return b.view(b.map({shifts, b.scatter(rows, terms, count)},
                      [](Exprs in) { return in[0] + log(in[1]); }),
                sizes);
}

/// Attention as its separate steps, each of which can be differentiated.
static Values buildUnfused(Decomposer &b, AttentionOp op, SparseParts mask) {
  Values inputs{op.getQuery(), op.getKey()};
  if (op.getAdditive()) {
    int64_t rank = getRank(op.getQuery());
    for (auto [side, input] : llvm::enumerate(inputs)) {
      auto dims = llvm::to_vector(llvm::seq(rank + 1));
      dims.erase(dims.begin() + mask.rank - 1 - side);
      input = mask.sample(b, input, dims, rank + 1);
    }
  } else {
    inputs = {buildSddmm(b, mask, inputs[0], inputs[1])};
  }
  mask.values = b.map(inputs, [&](Exprs in) {
    Expr score = (in.size() == 2 ? in[0] + in[1] : in[0]) * op.getScale();
    return select(score > 0, score, score * op.getNegativeSlope());
  });

  Sizes sizes = b.getSizes(op.getMask()), stored = b.getSizes(mask.values);
  sizes =
      join({Exprs(sizes).take_front(mask.rank), Exprs(stored).drop_front()});
  Type type = getSparseType(getStaticShape(sizes), getElementType(mask.values),
                            {Layout::COO, mask.rank});
  Value weights =
      SoftmaxOp::create(b, type, mask.assemble(b, type), mask.rank - 1);
  weights = DropoutOp::create(b, type, weights, op.getSeed(), op.getTraining(),
                              op.getP());
  return {buildSpmm(b, SparseParts::of(b, weights), op.getValue(),
                    b.getResultSizes()),
          buildLogSumExp(b, mask, b.getResultSizes(1))};
}

Values AttentionOp::decompose(Decomposer &b) {
  SparseParts mask = getAttendedEntries(b, *this);
  if (b.isForAutodiff())
    return buildUnfused(b, *this, mask);
  return rt::AttentionOp::create(
             b, getResult().getType(), getLogSumExp().getType(), mask.pattern,
             getQuery(), getKey(), getValue(), getSeed(), getDropout(b, *this),
             getAdditive(), getScale(), getNegativeSlope())
      .getResults();
}

Values AttentionGradOp::decompose(Decomposer &b) {
  if (b.isForAutodiff())
    return differentiateForwardOp(b, *this, kInfo);
  auto kernel = rt::AttentionBackwardOp::create(
      b, getQuery().getType(), getKey().getType(), getValue().getType(),
      getAttendedEntries(b, *this).pattern, getQuery(), getKey(), getValue(),
      getSeed(), getDropout(b, *this), getResult(), getLogSumExp(),
      getCotangent(), getAdditive(), getScale(), getNegativeSlope());
  Values gradients{Value()};
  llvm::append_range(gradients, kernel.getResults());
  // The seed, `training` and the further masks have no gradient.
  gradients.resize(gradients.size() + 2);
  for (Value extra : getMasks())
    gradients.push_back(b.fill(b.getSizes(extra), getElementType(extra), 0));
  return selectGradients(getWrt(), gradients);
}

} // namespace sgrad
