//===- ReverseSweep.cpp - Reverse-mode differentiation --------------------===//

#include "Activity.h"
#include "Rules.h"

#include "SparseGrad/Dialect/Decomposer.h"
#include "SparseGrad/Dialect/Ops/ArithmeticOps.h"
#include "SparseGrad/Dialect/Ops/ProgramOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"
#include "SparseGrad/Transforms/Autodiff.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/ScopeExit.h"

using namespace mlir;

namespace sgrad {

Value buildZerosLike(Emitter &b, Value value) {
  Type type = value.getType();
  if (isa<TapeType>(type))
    return buildZeroTape(b, value);
  if (isa<TensorType>(type))
    return ZerosLikeOp::create(b, type, value);
  return b.materialize(0, type);
}

Value addGradients(Emitter &b, Value lhs, Value rhs) {
  Type type = lhs.getType();
  if (isa<TapeType>(type))
    return addTapeCotangents(b, lhs, rhs);
  if (isa<TensorType>(type))
    return AddOp::create(b, type, lhs, rhs);
  return b.materialize(b.wrap(lhs) + b.wrap(rhs));
}

Value ReverseSweep::getCotangent(Value value) {
  Value cotangent = lookup(value);
  return cotangent ? cotangent : buildZeroCotangent(b, value);
}

//===----------------------------------------------------------------------===//
// Conditions
//===----------------------------------------------------------------------===//

// Not folded, since a later rule may replace the forward op that gives it.
Expr ReverseSweep::copyCondition(Value condition) {
  return b.wrap(arith::AndIOp::create(b, condition, condition));
}

static bool isSame(Expr lhs, Expr rhs) {
  return lhs.getValue() == rhs.getValue() &&
         lhs.getInteger() == rhs.getInteger();
}

/// Whether `!` built `lhs` from `rhs`.
static bool isNegation(Expr lhs, Expr rhs) {
  auto test =
      lhs.getValue() ? lhs.getValue().getDefiningOp<arith::CmpIOp>() : nullptr;
  return test && test.getPredicate() == arith::CmpIPredicate::eq &&
         llvm::is_contained(test.getOperands(), rhs.getValue()) &&
         llvm::any_of(test.getOperands(), [&](Value operand) {
           return Expr(*lhs.getEmitter(), operand).is(false);
         });
}

/// `lhs || rhs`, simplified enough that what both sides of a branch read stays
/// unconditional.
static Expr either(Expr lhs, Expr rhs) {
  if (isSame(lhs, rhs))
    return lhs;
  return isNegation(lhs, rhs) || isNegation(rhs, lhs) ? true : lhs || rhs;
}

LogicalResult
ReverseSweep::branch(Expr condition,
                     function_ref<LogicalResult(ReverseSweep &, bool)> fill) {
  // What the op yields is known only once both sides are filled.
  Value test = b.materialize(condition);
  auto draft = scf::IfOp::create(b, TypeRange(), test, /*addThenBlock=*/true,
                                 /*addElseBlock=*/true);
  ReverseSweep sides[] = {nest(), nest()};
  llvm::SetVector<Value> targets;
  for (auto [side, region] : llvm::zip_equal(sides, draft.getRegions())) {
    b.setInsertionPointToEnd(&region->front());
    side.outer = this;
    if (failed(fill(side, &side == sides)))
      return failure();
    for (Value target : side.getReachedValues())
      if (target.getParentBlock() != &region->front())
        targets.insert(target);
  }

  // A condition is yielded too, unless each side knows its own in advance.
  auto isKnown = [&](Value target) {
    return llvm::all_of(sides, [&](const ReverseSweep &side) {
      return side.isReached(target).isBoolean();
    });
  };
  for (auto [side, region] : llvm::zip_equal(sides, draft.getRegions())) {
    b.setInsertionPointToEnd(&region->front());
    Values yielded;
    for (Value target : targets) {
      Value total = side.getTotal(target);
      yielded.push_back(total ? total : side.getCotangent(target));
      if (!isKnown(target))
        yielded.push_back(b.materialize(side.isReached(target)));
    }
    scf::YieldOp::create(b, yielded);
  }
  b.setInsertionPointAfter(draft);
  auto op = scf::IfOp::create(b, draft.thenYield().getOperandTypes(), test);
  op.getThenRegion().takeBody(draft.getThenRegion());
  op.getElseRegion().takeBody(draft.getElseRegion());
  draft.erase();

  Expr otherwise = !condition;
  auto results = op.result_begin();
  for (Value target : targets) {
    Value gradient = *results++;
    takeTotal(target, gradient,
              isKnown(target) ? either(sides[0].isReached(target) && condition,
                                       sides[1].isReached(target) && otherwise)
                              : b.wrap(*results++));
  }
  return success();
}

//===----------------------------------------------------------------------===//
// The sweep
//===----------------------------------------------------------------------===//

static bool isDenseTensor(Value value) {
  return isa<TensorType>(value.getType()) && !isSparse(value);
}

Value ReverseSweep::getTotal(Value value) const {
  if (!isDenseTensor(value))
    return {};
  if (Value own = lookup(value))
    return own;
  return outer ? outer->getTotal(value) : starts.lookup(value);
}

void ReverseSweep::accumulate(Value value, Value gradient, Expr reached) {
  if (gradient)
    addTo(isDenseTensor(value) ? getTotal(value) : lookup(value), value,
          gradient, reached);
}

void ReverseSweep::takeTotal(Value value, Value gradient, Expr reached) {
  addTo(isDenseTensor(value) ? Value() : lookup(value), value, gradient,
        reached);
}

/// Makes `gradient`, plus `earlier` unless that is null, `value`'s cotangent.
void ReverseSweep::addTo(Value earlier, Value value, Value gradient,
                         Expr reached) {
  if (!isActive(value) || reached.is(false))
    return;
  Type type = value.getType();
  if (isSparse(type) && gradient.getType() != type)
    gradient = ConvertOp::create(b, type, gradient);
  if (isa<TensorType>(type))
    gradient = b.cast(gradient, type);
  if (earlier)
    gradient = addGradients(b, earlier, gradient);
  if (!lookup(value))
    arrivalOrder.push_back(value);
  // The cotangent of a tape must be pushed and popped in step with the tape.
  reached = isa<TapeType>(type) ? true : either(isReached(value), reached);
  cotangents[value] = {gradient, reached};
}

Values ReverseSweep::getReachedValues() const {
  llvm::SetVector<Value> values(arrivalOrder.begin(), arrivalOrder.end());
  return llvm::filter_to_vector(values,
                                [&](Value value) { return lookup(value); });
}

Values ReverseSweep::getActiveCaptures(Operation *op) const {
  return llvm::filter_to_vector(getCaptures(op),
                                [&](Value value) { return isActive(value); });
}

bool ReverseSweep::needsRule(Operation *op) const {
  // An input of the differentiation may be the result of an op.
  return llvm::any_of(op->getResults(), [&](Value v) { return lookup(v); }) &&
         (llvm::any_of(op->getOperands(),
                       [&](Value v) { return isActive(v); }) ||
          !getActiveCaptures(op).empty());
}

LogicalResult ReverseSweep::applyRule(Operation *op) {
  auto rule = dyn_cast<DifferentiableOpInterface>(op);
  if (!rule)
    return emitError(op->getLoc())
           << "cannot differentiate '" << op->getName()
           << "': it has no derivative rule; use 'sgrad.stop_gradient' or a "
              "function with 'sgrad.gradient'";
  Values results = op->getResults();
  if (failed(rule.buildVjp(*this)))
    return failure();
  // The rule may have replaced the op, whose results' addresses are then free.
  for (Value result : results)
    cotangents.erase(result);
  return success();
}

/// Moves the cotangents of `op`'s results to `inner`, where `reached` holds.
void ReverseSweep::handOver(Operation *op, ReverseSweep &inner, Expr reached) {
  for (Value result : op->getResults()) {
    auto [cotangent, own] = cotangents.lookup(result);
    cotangents.erase(result);
    inner.accumulate(result, cotangent, isSame(own, reached) ? true : own);
  }
}

/// Takes the last of `ops` off the list and differentiates it under the
/// condition `reached`, along with earlier ops that have no other condition.
LogicalResult ReverseSweep::runIfReached(ArrayRef<Operation *> &ops,
                                         Expr reached) {
  // On scalars, selects do without a branch, which would prevent vectorising.
  Operation *last = ops.back();
  if (last->hasTrait<OpTrait::Elementwise>() &&
      last->getResult(0).getType().isFloat()) {
    ReverseSweep inner = nest();
    handOver(ops.consume_back(), inner, reached);
    if (failed(inner.applyRule(last)))
      return failure();
    for (Value operand : inner.getReachedValues())
      accumulate(
          operand,
          b.materialize(select(reached, b.wrap(inner.lookup(operand)), 0)),
          reached && inner.isReached(operand));
    return success();
  }

  auto canJoin = [&](Operation *op) {
    return llvm::all_of(op->getResults(), [&](Value result) {
      return !lookup(result) || isSame(isReached(result), reached);
    });
  };
  size_t count = 1;
  while (count < ops.size() && canJoin(ops.drop_back(count).back()))
    ++count;
  ArrayRef<Operation *> guarded = ops.take_back(count);
  ops = ops.drop_back(count);
  return branch(reached, [&](ReverseSweep &inner, bool isThen) {
    if (!isThen)
      return success();
    for (Operation *op : guarded)
      handOver(op, inner, reached);
    // Its results may still have conditions, of which one is now known to hold.
    if (failed(inner.applyRule(last)))
      return failure();
    return inner.run(guarded.drop_back());
  });
}

LogicalResult ReverseSweep::run(ArrayRef<Operation *> ops) {
  llvm::scope_exit restoreLocation([&, loc = b.getLoc()] { b.setLoc(loc); });
  while (!ops.empty()) {
    if (!needsRule(ops.back())) {
      ops = ops.drop_back();
      continue;
    }
    b.setLoc(getGradientOrigin(ops.back()));
    Expr reached = false;
    for (Value result : ops.back()->getResults())
      reached = either(reached, isReached(result));
    if (failed(reached.is(true) ? applyRule(ops.consume_back())
                                : runIfReached(ops, reached)))
      return failure();
  }
  return success();
}

SmallVector<Operation *> ReverseSweep::recompute(Block &block,
                                                 IRMapping &mapping) {
  SmallVector<Operation *> clones;
  for (Operation &op : block.without_terminator()) {
    if (isa<PrintOp, rt::PrintOp>(op))
      continue;
    clones.push_back(b.clone(op, mapping));
    silence(clones.back());
  }
  for (auto [original, clone] : mapping.getValueMap()) {
    if (isActive(original))
      active.insert(clone);
    else
      active.erase(clone);
  }
  return clones;
}

FailureOr<Values> ReverseSweep::pullBack(Emitter &b, ValueRange inputs,
                                         Values &outputs, ValueRange seeds) {
  // As operands of an op, the outputs follow every replacement.
  Operation *anchor =
      UnrealizedConversionCastOp::create(b, TypeRange(), outputs);
  llvm::scope_exit removeAnchor([&] {
    outputs = anchor->getOperands();
    anchor->erase();
  });

  // An active op that has no rule is first rewritten as ops that have.
  SmallVector<Operation *> ops;
  ActiveSet active;
  for (bool changed = true; changed;) {
    ops = llvm::map_to_vector(
        llvm::make_range(anchor->getBlock()->begin(), anchor->getIterator()),
        [](Operation &op) { return &op; });
    Values seeded;
    for (auto [output, seed] : llvm::zip_equal(anchor->getOperands(), seeds))
      if (seed)
        seeded.push_back(output);
    active = findActiveValues(ops, inputs, seeded);

    SmallVector<DecomposableOpInterface> ruleless;
    SmallVector<Operation *> unrotated;
    for (Operation *root : ops)
      root->walk([&](Operation *op) {
        if (llvm::none_of(op->getResults(), [&](Value result) {
              return active.contains(result);
            }))
          return;
        if (isa<scf::WhileOp>(op) && !CarryingLoop::get(op))
          unrotated.push_back(op);
        else if (isa<DecomposableOpInterface>(op) &&
                 !isa<DifferentiableOpInterface>(op))
          ruleless.push_back(cast<DecomposableOpInterface>(op));
      });
    for (DecomposableOpInterface op : llvm::reverse(ruleless))
      if (failed(Decomposer::run(op, /*forAutodiff=*/true)))
        return failure();
    llvm::for_each(unrotated, rotateWhile);
    changed = !ruleless.empty() || !unrotated.empty();
  }

  ReverseSweep sweep(b, active);
  for (auto [output, seed] : llvm::zip_equal(anchor->getOperands(), seeds))
    sweep.accumulate(output, seed);
  if (failed(sweep.run(ops)))
    return failure();
  Values gradients;
  for (Value input : inputs)
    gradients.push_back(sweep.getCotangent(input));
  return gradients;
}

void registerUpstreamDerivatives(DialectRegistry &registry) {
  registerControlFlowDerivatives(registry);
  registerLinalgDerivatives(registry);
  registerLoopDerivatives(registry);
  registerScalarDerivatives(registry);
  registerTensorDerivatives(registry);
}

} // namespace sgrad
