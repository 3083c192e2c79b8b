//===- NestFolds.cpp - Reductions by sparse_tensor.reduce -----------------===//
//
// An element that has terms starts from the identity and takes them in the
// order of the loops, so the region need not be associative. Any other element
// keeps its initial value, except that a scalar is the identity, as upstream.
//
//===----------------------------------------------------------------------===//

#include "NestBuilder.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Ops/ShapeOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"

using namespace mlir;

namespace sgrad {

/// The op that gives the result of `region` from its two arguments, or null.
static Operation *getLastStep(Region &region) {
  Operation *step =
      region.front().getTerminator()->getOperand(0).getDefiningOp();
  if (!step || step->getNumOperands() < 2)
    return nullptr;
  ValueRange pair = step->getOperands().take_back(2);
  return llvm::is_contained(pair, region.getArgument(0)) &&
                 llvm::is_contained(pair, region.getArgument(1))
             ? step
             : nullptr;
}

/// How a scatter does what `step` does, if one can.
static std::optional<Combiner> getScatterKind(Operation *step) {
  if (isa_and_present<arith::AddFOp>(step))
    return Combiner::Sum;
  if (isa_and_present<arith::MulFOp>(step))
    return Combiner::Product;
  if (isa_and_present<arith::MaximumFOp>(step))
    return Combiner::Max;
  if (isa_and_present<arith::MinimumFOp>(step))
    return Combiner::Min;
  return std::nullopt;
}

static Value countTerms(Emitter &b, Value groups, Expr numGroups) {
  return b.scatter(groups, b.fill(b.getSizes(groups), b.getI64Type(), 1),
                   numGroups);
}

/// For each group, the identity combined with the terms of its points in turn.
/// `groups` is sorted.
Value NestBuilder::foldTerms(Value groups, Expr numGroups) {
  sparse_tensor::ReduceOp fold = nest.fold;
  Value terms = buildTerms(), identity = fold.getIdentity();
  Operation *step = getLastStep(fold.getRegion());
  if (std::optional<Combiner> kind = getScatterKind(step))
    return b.infer<ScatterReduceOp>(
        {b.fill(numGroups, identity.getType(), b.wrap(identity)), groups,
         terms},
        b.getNamedAttr("kind", b.getStringAttr(getKindName(*kind))));

  Value counts = countTerms(b, groups, numGroups);
  Value column = b.view(counts, {1, numGroups, 1});
  Value ends =
      b.view(rt::PrefixSumOp::create(b, column.getType(), column), numGroups);
  bool isTermFirst = fold.getX() == nest.getTerm();
  // A region that picks one of its arguments has a derivative, which is that of
  // the term that wins. So the loop only finds that term.
  auto choice = dyn_cast_if_present<arith::SelectOp>(step);
  Value found = b.generate(numGroups, [&](Exprs i) {
    Values bounds = b.materializeIndices(
        {b.at(ends, i) - b.at(counts, i), b.at(ends, i), 1, -1});
    auto loop = scf::ForOp::create(b, bounds[0], bounds[1], bounds[2],
                                   ValueRange{identity, bounds[3]});
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(loop.getBody());
    Value point = loop.getInductionVar(), total = loop.getRegionIterArg(0);
    Value term = tensor::ExtractOp::create(
        b,
        withOrigin(fold.getLoc(), "a 'sparse_tensor.reduce' other than a sum, "
                                  "a product, an extremum or a choice"),
        terms, point);
    Value next = inlineSemiringRegion(b, fold.getRegion(),
                                      isTermFirst ? Values{term, total}
                                                  : Values{total, term});
    Value winner = loop.getRegionIterArg(1);
    if (choice) {
      auto chosen = next.getDefiningOp<arith::SelectOp>();
      bool takesTerm = chosen.getTrueValue() == term;
      winner = arith::SelectOp::create(b, chosen.getCondition(),
                                       takesTerm ? point : winner,
                                       takesTerm ? winner : point);
    }
    scf::YieldOp::create(b, ValueRange{next, winner});
    return b.wrap(loop.getResult(choice ? 1 : 0));
  });
  if (!choice)
    return found;
  return b.map(found, [&](Exprs winner) {
    Expr exists = winner[0] >= 0;
    return select(exists, b.read(terms, winner, exists), b.wrap(identity));
  });
}

Value NestBuilder::foldIntoDense() {
  points = algebra.reorder(points, getFoldOrder());
  Value init = nest.getInit()->get();
  if (isSparse(init))
    init = b.infer<ToDenseOp>(init);
  Sizes sizes = b.getSizes(init);
  Value groups = resultLoops.empty()
                     ? b.fill(algebra.count(points), b.getI64Type(), 0)
                     : algebra.getPositions(points, resultLoops);
  Value totals = b.view(foldTerms(groups, product(sizes)), sizes);
  if (sizes.empty())
    return totals;
  Value counts = b.view(countTerms(b, groups, product(sizes)), sizes);
  return b.map({counts, totals, init},
               [](Exprs in) { return select(in[0] > 0, in[1], in[2]); });
}

/// Leaves a point for each element of the result that has terms.
void NestBuilder::foldPoints() {
  points = algebra.reorder(points, getFoldOrder());
  Values coordinates = points.getParts().getCoordinates(b);
  coordinates.truncate(resultLoops.size());
  auto [pattern, groups] =
      buildPattern(b, coordinates, algebra.getSizes(resultLoops));
  Points folded{pattern, resultLoops};
  folded.values = foldTerms(groups, algebra.count(folded));
  points = folded;
}

} // namespace sgrad
