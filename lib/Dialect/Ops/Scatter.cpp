//===- Scatter.cpp - scatter_add and scatter_reduce -----------------------===//

#include "OpSupport.h"
#include "SparseGrad/Dialect/Grouping.h"
#include "SparseGrad/Dialect/Ops/ProgramOps.h"
#include "SparseGrad/Dialect/Ops/ShapeOps.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace sgrad {

template <typename Op>
static void checkScatter(ShapeRule &rule, Op op) {
  Value base = op.getBase();
  int64_t dim = rule.getDim(op.getDim(), base);
  rule.require(getElementType(op.getUpdates()) == getElementType(base) &&
                   !getElementType(base).isInteger(1),
               "'base' and 'updates' must hold one type of number");
  rule.match(op.getIndices(), "n");
  if (rule.failed())
    return;
  rule.match(op.getUpdates(), replaceAt(rule.getSizes(base), dim, rule["n"]),
             "a slice of 'base' for each index");
  rule.yieldLike(base);
}

void ScatterAddOp::checkShapes(ShapeRule &rule) { checkScatter(rule, *this); }

Values ScatterAddOp::decompose(Decomposer &b) {
  int64_t dim = normalizeDim(getDim(), getBase());
  Expr size = b.getResultSizes()[dim];
  b.checkIndices(getIndices(), "'sgrad.scatter_add' op index", size);
  return {b.map({getBase(), b.scatter(getIndices(), getUpdates(), size, dim)},
                [](Exprs in) { return in[0] + in[1]; })};
}

//===----------------------------------------------------------------------===//
// scatter_reduce
//===----------------------------------------------------------------------===//

namespace {
/// The pieces of a `scatter_reduce`, for it and for its backward op.
class ScatterReduction {
public:
  template <typename Op>
  ScatterReduction(Emitter &b, Op op)
      : b(b), base(op.getBase()), indices(op.getIndices()),
        updates(op.getUpdates()), dim(normalizeDim(op.getDim(), base)),
        sizes(b.getSizes(base)), includesSelf(op.getIncludeSelf()) {
    b.checkIndices(indices, "'sgrad.scatter_reduce' op index", sizes[dim]);
    counts = b.scatter(indices, b.fill(b.getSizes(indices), b.getI64Type(), 1),
                       sizes[dim]);
  }

  Value build(Combiner combiner) {
    return combineWithBase(combiner, scatter(updates, combiner));
  }
  Value buildMean();
  Value buildMeanOfTies(Combiner combiner, bool baseTies);
  Value buildProductByPairs();
  /// Of `base` and of `updates`.
  std::pair<Value, Value> buildProductGradients(Value cotangent);

private:
  Value scatter(Value list, Combiner combiner = Combiner::Sum) {
    return b.scatter(indices, list, sizes[dim], dim, combiner);
  }
  Value take(Value totals) { return b.take(totals, indices, dim); }
  /// Whether the element `i` of `base` is part of the result.
  Expr isBaseUsed(Exprs i) {
    return includesSelf ? true : b.at(counts, i[dim]) == 0;
  }
  Value combineWithBase(Combiner combiner, Value totals) {
    return b.generate(sizes, [&](Exprs i) {
      Expr own = select(isBaseUsed(i), b.at(base, i), getNeutral(combiner));
      return combine(combiner, own, b.at(totals, i));
    });
  }

  Emitter &b;
  Value base, indices, updates, counts;
  int64_t dim;
  Sizes sizes;
  bool includesSelf;
};
} // namespace

Value ScatterReduction::buildMean() {
  Value sums = build(Combiner::Sum);
  return b.generate(sizes, [&](Exprs i) {
    Expr count = b.at(counts, i[dim]);
    return b.at(sums, i) / (includesSelf ? count + 1 : max(count, 1));
  });
}

/// An extremum as the mean of the terms that equal it. That is the same number,
/// and its derivative shares the gradient among a tie.
Value ScatterReduction::buildMeanOfTies(Combiner combiner, bool baseTies) {
  Value best = b.infer<StopGradientOp>(build(combiner));
  Value ties =
      b.infer<StopGradientOp>(b.map({updates, take(best)}, [](Exprs in) {
        return like(in[0], in[0] == in[1]);
      }));
  Value sums =
      scatter(b.map({updates, ties}, [](Exprs in) { return in[0] * in[1]; }));
  Value numTies = scatter(ties);
  return b.generate(sizes, [&](Exprs i) {
    Expr own = b.at(base, i), extremum = b.at(best, i);
    // A slice that no index names is a copy, even of a NaN.
    Expr isTie = b.at(counts, i[dim]) == 0 ||
                 ((baseTies || includesSelf) && own == extremum);
    Expr term = select(isBaseUsed(i), own, extremum);
    return (select(isTie, term, 0) + b.at(sums, i)) /
           (like(own, isTie) + b.at(numTies, i));
  });
}

/// The product by multiplications alone, so that its derivatives of every order
/// are right at zeros. In round k, each sorted slice takes in the one that lies
/// 2^k further on in its group.
Value ScatterReduction::buildProductByPairs() {
  Grouping groups(b, indices, sizes[dim]);
  Expr count = b.getSize(indices, 0);
  auto list = [&](Expr length, function_ref<Expr(Expr)> formula) {
    return b.generate(length, [&](Exprs i) {
      return convert(b, formula(i[0]), b.getI64Type());
    });
  };
  // A negative slot stands for none, which gives a factor of one.
  auto pick = [&](Value slices, Value slots) {
    Value picked = b.take(slices, slots, dim, /*guarded=*/true);
    return b.generate(b.getSizes(picked), [&](Exprs i) {
      return select(b.at(slots, i[dim]) >= 0, b.at(picked, i), 1);
    });
  };

  Value sorted =
      pick(updates,
           list(count, [&](Expr slot) { return groups.getPosition(b, slot); }));
  Value zeros = math::CountLeadingZerosOp::create(
      b, b.materialize(count, b.getI64Type()));
  Values bounds = b.materializeIndices({0, 64 - b.wrap(zeros), 1});
  auto loop = scf::ForOp::create(b, bounds[0], bounds[1], bounds[2],
                                 Values{sorted, bounds[2]});
  b.setInsertionPointToStart(loop.getBody());
  Value slices = loop.getRegionIterArg(0);
  Expr distance = b.wrap(loop.getRegionIterArg(1));
  // Only the slots that the group's first one will take in are updated.
  Value partners = list(count, [&](Expr slot) {
    Expr index = groups.getIndex(b, slot);
    Expr isKept = (slot - groups.getBegin(b, index)) % (2 * distance) == 0;
    return select(isKept && slot + distance < groups.getBegin(b, index + 1),
                  slot + distance, -1);
  });
  Value next = b.map({slices, pick(slices, partners)},
                     [](Exprs in) { return in[0] * in[1]; });
  scf::YieldOp::create(
      b, Values{b.cast(next, slices.getType()), b.materialize(2 * distance)});
  b.setInsertionPointAfter(loop);

  Value firsts = list(sizes[dim], [&](Expr index) {
    Expr begin = groups.getBegin(b, index);
    return select(begin < groups.getBegin(b, index + 1), begin, -1);
  });
  return combineWithBase(Combiner::Product, pick(loop.getResult(0), firsts));
}

/// The product of the other factors is that of all non-zero ones, divided by
/// this one. It is zero if any other factor is.
std::pair<Value, Value>
ScatterReduction::buildProductGradients(Value cotangent) {
  auto nonZero = [](Expr x) { return select(x == 0, 1, x); };
  Value products =
      scatter(b.map(updates, [&](Exprs in) { return nonZero(in[0]); }),
              Combiner::Product);
  Value numZeros =
      scatter(b.map(updates, [](Exprs in) { return like(in[0], in[0] == 0); }));
  Value ofBase = b.generate(sizes, [&](Exprs i) {
    Expr others = select(b.at(numZeros, i) > 0, 0, b.at(products, i));
    return select(isBaseUsed(i), b.at(cotangent, i) * others, 0);
  });
  Value scaled = b.generate(sizes, [&](Exprs i) {
    return b.at(cotangent, i) * select(isBaseUsed(i), b.at(base, i), 1) *
           b.at(products, i);
  });
  Value ofUpdates =
      b.map({updates, take(scaled), take(numZeros)}, [&](Exprs in) {
        return select(in[2] > like(in[0], in[0] == 0), 0,
                      in[1] / nonZero(in[0]));
      });
  return {ofBase, ofUpdates};
}

void ScatterReduceOp::checkShapes(ShapeRule &rule) {
  checkScatter(rule, *this);
}

Values ScatterReduceOp::decompose(Decomposer &b) {
  ScatterReduction reduction(b, *this);
  if (getKind() == "mean")
    return {reduction.buildMean()};
  Combiner combiner = getCombinerOfKind(getKind());
  if (!b.isForAutodiff() || combiner == Combiner::Sum)
    return {reduction.build(combiner)};
  return {combiner == Combiner::Product
              ? reduction.buildProductByPairs()
              : reduction.buildMeanOfTies(combiner, getBaseTies())};
}

Values ScatterReduceGradOp::decompose(Decomposer &b) {
  if (getKind() != "prod" || b.isForAutodiff())
    return differentiateForwardOp(b, *this, kInfo);
  auto [ofBase, ofUpdates] =
      ScatterReduction(b, *this).buildProductGradients(getCotangent());
  return selectGradients(getWrt(), {ofBase, Value(), ofUpdates});
}

} // namespace sgrad
