//===- Accumulation.cpp - How a structured op updates an output -----------===//

#include "SparseGrad/Dialect/Accumulation.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace sgrad {

DenseSet<Value> findDependents(ValueRange sources) {
  llvm::SetVector<Value> found(sources.begin(), sources.end());
  auto insertCarried = [&](Operation *op, unsigned index) {
    found.insert(op->getResult(index));
    if (auto loop = dyn_cast<scf::ForOp>(op))
      found.insert(loop.getRegionIterArg(index));
  };
  for (size_t i = 0; i < found.size(); ++i) {
    for (OpOperand &use : found[i].getUses()) {
      Operation *user = use.getOwner();
      auto loop = dyn_cast<scf::ForOp>(user);
      if (OpResult result = loop ? loop.getTiedLoopResult(&use) : OpResult())
        insertCarried(user, result.getResultNumber());
      else if (isa<scf::YieldOp>(user) &&
               isa<scf::ForOp, scf::IfOp>(user->getParentOp()))
        insertCarried(user->getParentOp(), use.getOperandNumber());
      else if (!user->hasTrait<OpTrait::IsTerminator>())
        found.insert_range(user->getResults());
      else if (!isa<linalg::YieldOp>(user))
        found.insert_range(user->getParentOp()->getResults());
    }
  }
  return {found.begin(), found.end()};
}

bool hasPlainSubscripts(linalg::LinalgOp op, OpOperand *operand) {
  AffineMap map = op.getMatchingIndexingMap(operand);
  llvm::SmallDenseSet<AffineExpr> loops;
  for (auto [subscript, size] :
       llvm::zip_equal(map.getResults(), op.getShape(operand)))
    if (isa<AffineDimExpr>(subscript) ? !loops.insert(subscript).second
                                      : subscript != 0 || size != 1)
      return false;
  return true;
}

SmallVector<unsigned> getUnusedLoops(AffineMap map) {
  return llvm::filter_to_vector(
      llvm::seq(map.getNumDims()),
      [&](unsigned loop) { return !map.isFunctionOfDim(loop); });
}

/// Whether `value` is `total` plus terms that are not among the `running`.
static bool isSumWith(Value total, Value value,
                      const DenseSet<Value> &running) {
  SmallVector<Value> pending{value};
  DenseSet<Value> seen{total};
  while (!pending.empty()) {
    if (value = pending.pop_back_val(); !seen.insert(value).second)
      continue;
    Operation *op = value.getDefiningOp();
    if (!op)
      return false;
    auto carriers = llvm::filter_to_vector(
        llvm::seq(op->getNumOperands()),
        [&](unsigned i) { return running.contains(op->getOperand(i)); });
    auto are = [&](ArrayRef<unsigned> operands) {
      return operands == ArrayRef(carriers);
    };
    bool isBoolean = total.getType().isInteger(1);
    bool adds = isBoolean ? isa<arith::OrIOp>(op)
                          : isa<arith::AddFOp, arith::AddIOp>(op);
    if (!(adds && carriers.size() == 1) &&
        !(isa<arith::SubFOp, arith::SubIOp>(op) && !isBoolean && are({0})) &&
        !(isa<math::FmaOp>(op) && are({2})) &&
        !(isa<arith::SelectOp>(op) && are({1, 2})))
      return false;
    for (unsigned i : carriers)
      pending.push_back(op->getOperand(i));
  }
  return true;
}

namespace {
/// An ordering of a term and the total so far.
struct Comparison {
  static std::optional<Comparison> match(Operation *op, Value term,
                                         Value total);

  /// `takesTerm` says whether the term is chosen if the comparison holds.
  Accumulation::Tie getTie(bool takesTerm) const {
    return isStrict == takesTerm ? Accumulation::Tie::First
                                 : Accumulation::Tie::Last;
  }

  bool isTermGreater, isStrict;
};
} // namespace

std::optional<Comparison> Comparison::match(Operation *op, Value term,
                                            Value total) {
  auto test = dyn_cast_if_present<arith::CmpFOp>(op);
  if (!test || !llvm::is_contained(test.getOperands(), term) ||
      !llvm::is_contained(test.getOperands(), total))
    return std::nullopt;
  using P = arith::CmpFPredicate;
  auto isOneOf = [&](std::initializer_list<P> predicates) {
    return llvm::is_contained(predicates, test.getPredicate());
  };
  bool isGreater = isOneOf({P::OGT, P::UGT, P::OGE, P::UGE});
  if (!isGreater && !isOneOf({P::OLT, P::ULT, P::OLE, P::ULE}))
    return std::nullopt;
  return Comparison{isGreater == (test.getLhs() == term),
                    isOneOf({P::OGT, P::UGT, P::OLT, P::ULT})};
}

std::optional<Accumulation> Accumulation::match(linalg::LinalgOp op,
                                                unsigned index) {
  Value total = op.getRegionOutputArgs()[index];
  Value yielded = op.getBlock()->getTerminator()->getOperand(index);
  DenseSet<Value> running = findDependents(op.getRegionOutputArgs());
  if (isSumWith(total, yielded, running))
    return Accumulation{Combiner::Sum};

  Operation *step = yielded.getDefiningOp();
  if (!step || step->getNumOperands() < 2)
    return std::nullopt;
  ValueRange pair = step->getOperands().take_back(2);
  Value term = pair[pair[0] == total];
  if (!llvm::is_contained(pair, total) || running.contains(term))
    return std::nullopt;
  if (isa<arith::MulFOp>(step))
    return Accumulation{Combiner::Product, term};

  if (auto select = dyn_cast<arith::SelectOp>(step)) {
    std::optional<Comparison> test =
        Comparison::match(select.getCondition().getDefiningOp(), term, total);
    if (!test)
      return std::nullopt;
    bool takesTerm = select.getTrueValue() == term;
    return Accumulation{test->isTermGreater == takesTerm ? Combiner::Max
                                                         : Combiner::Min,
                        term, test->getTie(takesTerm)};
  }

  bool isMax = isa<arith::MaximumFOp, arith::MaxNumFOp>(step);
  if (!isMax && !isa<arith::MinimumFOp, arith::MinNumFOp>(step))
    return std::nullopt;
  Accumulation extremum{isMax ? Combiner::Max : Combiner::Min, term};
  // Pooling reads a window, and as in PyTorch it has one winner.
  for (AffineMap map : op.getIndexingMapsArray())
    if (llvm::any_of(map.getResults(), llvm::IsaPred<AffineBinaryOpExpr>))
      extremum.tie = Tie::First;
  // So has an op that records where its extremum is.
  for (Operation *user : total.getUsers())
    if (std::optional<Comparison> test = Comparison::match(user, term, total))
      extremum.tie = test->getTie(test->isTermGreater == isMax);
  return extremum;
}

} // namespace sgrad
