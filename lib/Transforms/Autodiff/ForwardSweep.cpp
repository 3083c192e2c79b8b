//===- ForwardSweep.cpp - Forward-mode differentiation --------------------===//
//
// Loops and branches carry a tangent beside each value, so nothing is taped.
// No other op has a rule of its own. Its backward pass is linear in the
// cotangent, so differentiating that again gives the transpose, which maps
// tangents forwards. The first backward pass is then dead code.
//
//===----------------------------------------------------------------------===//

#include "ForwardSweep.h"
#include "Autodiff/Reverse/Activity.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"
#include "SparseGrad/Transforms/Autodiff.h"

using namespace mlir;

namespace sgrad {
namespace {

/// Copies ops to the insertion point, each followed by its tangents.
class ForwardSweep {
public:
  ForwardSweep(Emitter &b, ActiveSet active, InlineCalls inlineCalls)
      : b(b), active(std::move(active)), inlineCalls(inlineCalls) {}

  LogicalResult visit(Operation *op);

  Value getPrimal(Value value) const { return primals.lookupOrDefault(value); }
  Value getTangent(Value value);
  void setTangent(Value value, Value tangent) { tangents[value] = tangent; }

private:
  /// The copies of `values`, and then the tangents of the last `carried.size()`
  /// of them where `carried` is set.
  Values widen(ValueRange values, const BitVector &carried);
  /// The inverse of `widen`.
  void bind(ValueRange values, const BitVector &carried, ValueRange widened);
  BitVector findActive(ValueRange values) const;

  LogicalResult visitControlFlow(Operation *op);
  void visitMove(Operation *op);
  LogicalResult transposeBackwardPass(Operation *op, ValueRange inputs);

  Emitter &b;
  ActiveSet active;
  InlineCalls inlineCalls;
  IRMapping primals;
  /// A zero tangent is absent.
  DenseMap<Value, Value> tangents;
};

} // namespace

Value ForwardSweep::getTangent(Value value) {
  if (Value tangent = tangents.lookup(value))
    return tangent;
  Value primal = getPrimal(value);
  return primal.getDefiningOp<rt::EmptyTapeOp>() ? primal
                                                 : buildZerosLike(b, primal);
}

Values ForwardSweep::widen(ValueRange values, const BitVector &carried) {
  Values widened = llvm::map_to_vector(
      values, [&](Value value) { return getPrimal(value); });
  for (unsigned i : carried.set_bits())
    widened.push_back(getTangent(values.take_back(carried.size())[i]));
  return widened;
}

void ForwardSweep::bind(ValueRange values, const BitVector &carried,
                        ValueRange widened) {
  primals.map(values, widened);
  for (auto [i, tangent] :
       llvm::zip(carried.set_bits(), widened.drop_front(values.size())))
    setTangent(values.take_back(carried.size())[i], tangent);
}

BitVector ForwardSweep::findActive(ValueRange values) const {
  BitVector found;
  for (Value value : values)
    found.push_back(active.contains(value));
  return found;
}

static SmallVector<Type> widenTypes(TypeRange types, const BitVector &carried) {
  SmallVector<Type> widened(types);
  for (unsigned i : carried.set_bits())
    widened.push_back(types.take_back(carried.size())[i]);
  return widened;
}

LogicalResult ForwardSweep::visitControlFlow(Operation *op) {
  // Which of the values that enter the op have tangents, and which that leave.
  BitVector entering, leaving = findActive(op->getResults());
  auto whileOp = dyn_cast<scf::WhileOp>(op);
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    entering = leaving |= findActive(loop.getRegionIterArgs());
  } else if (whileOp) {
    entering = findActive(whileOp.getBeforeArguments());
    leaving |= findActive(whileOp.getAfterArguments());
  }

  OperationState state(op->getLoc(), op->getName(),
                       widen(op->getOperands(), entering),
                       widenTypes(op->getResultTypes(), leaving),
                       op->getAttrDictionary().getValue());
  for (unsigned i = 0; i < op->getNumRegions(); ++i)
    state.addRegion();
  Operation *copy = b.OpBuilder::create(state);
  for (auto [region, target] :
       llvm::zip_equal(op->getRegions(), copy->getRegions())) {
    // The second region of an `scf.while` leads from its results to its start.
    bool returns = whileOp && &region == &whileOp.getAfter();
    const BitVector &first = returns ? leaving : entering;
    SmallVector<Type> types = widenTypes(region.getArgumentTypes(), first);
    Block *block = b.createBlock(
        &target, {}, types, SmallVector<Location>(types.size(), op->getLoc()));
    bind(region.getArguments(), first, block->getArguments());
    for (Operation &nested : region.front().without_terminator())
      if (failed(visit(&nested)))
        return failure();
    Operation *terminator = region.front().getTerminator();
    clone(b, terminator, {},
          widen(terminator->getOperands(), returns ? entering : leaving));
  }
  b.setInsertionPointAfter(copy);
  bind(op->getResults(), leaving, copy->getResults());
  return success();
}

/// An op that only moves values moves their tangents in the same way.
void ForwardSweep::visitMove(Operation *op) {
  Values operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return isDifferentiable(operand.getType()) ? getTangent(operand)
                                               : getPrimal(operand);
  });
  b.clone(*op, primals);
  Operation *moved = clone(b, op, op->getResultTypes(), operands);
  for (auto [result, tangent] :
       llvm::zip_equal(op->getResults(), moved->getResults()))
    if (active.contains(result))
      setTangent(result, tangent);
}

static llvm::SetVector<Value> getUsedValues(Operation *op) {
  llvm::SetVector<Value> used(op->operand_begin(), op->operand_end());
  used.insert_range(getCaptures(op));
  return used;
}

LogicalResult ForwardSweep::transposeBackwardPass(Operation *op,
                                                  ValueRange inputs) {
  // A reverse sweep covers a whole block, so the op gets one of its own.
  auto scope = scf::ExecuteRegionOp::create(b, TypeRange());
  Block *block = b.createBlock(&scope.getRegion());
  IRMapping mapping;
  for (Value used : getUsedValues(op))
    mapping.map(used, getPrimal(used));
  Values arguments, inputTangents, cotangents(op->getNumResults());
  for (Value input : inputs) {
    arguments.push_back(block->addArgument(input.getType(), op->getLoc()));
    mapping.map(input, arguments.back());
    inputTangents.push_back(getTangent(input));
  }
  BitVector varying = findActive(op->getResults());
  for (unsigned i : varying.set_bits())
    cotangents[i] = block->addArgument(op->getResultTypes()[i], op->getLoc());

  // As operands of the terminator, values follow every replacement.
  Values results = b.clone(*op, mapping)->getResults();
  auto anchor = scf::YieldOp::create(b, results);
  b.setInsertionPoint(anchor);
  FailureOr<Values> gradients =
      ReverseSweep::pullBack(b, arguments, results, cotangents);
  if (failed(gradients))
    return failure();
  anchor->insertOperands(results.size(), *gradients);
  if (isa<func::CallOp>(op)) {
    // The gradient function serves only to be transposed.
    silence(collect<func::CallOp>(scope).back());
    if (failed(inlineCalls(scope)))
      return failure();
  }
  *gradients = anchor.getOperands().drop_front(results.size());
  FailureOr<Values> resultTangents =
      ReverseSweep::pullBack(b, block->getArguments().drop_front(inputs.size()),
                             *gradients, inputTangents);
  if (failed(resultTangents))
    return failure();

  // Only the sizes and the pattern of a cotangent are still needed.
  anchor->setOperands(results.size(), inputs.size(), *resultTangents);
  for (unsigned i : varying.set_bits()) {
    b.setInsertionPointAfterValue(anchor.getOperand(i));
    cotangents[i].replaceAllUsesWith(buildZerosLike(b, anchor.getOperand(i)));
  }
  for (auto [argument, input] : llvm::zip_equal(arguments, inputs))
    argument.replaceAllUsesWith(getPrimal(input));
  bind(op->getResults(), varying, anchor.getOperands());
  anchor.erase();
  scope->getBlock()->getOperations().splice(scope->getIterator(),
                                            block->getOperations());
  b.setInsertionPointAfter(scope);
  scope.erase();
  return success();
}

LogicalResult ForwardSweep::visit(Operation *op) {
  b.setLoc(getGradientOrigin(op));
  Values inputs;
  if (findActive(op->getResults()).any())
    inputs = llvm::filter_to_vector(
        getUsedValues(op), [&](Value used) { return tangents.contains(used); });
  if (inputs.empty())
    b.clone(*op, primals);
  else if (isa<scf::ForOp, scf::IfOp, scf::WhileOp>(op))
    return visitControlFlow(op);
  else if (isa<rt::PushOp, rt::PopOp>(op) || isBranchingSelect(op))
    visitMove(op);
  else
    return transposeBackwardPass(op, inputs);
  return success();
}

LogicalResult pushForward(Emitter &b, ValueRange inputs, ValueRange tangents,
                          Operation *terminator, InlineCalls inlineCalls) {
  auto ops = llvm::map_to_vector(
      llvm::make_range(b.getInsertionPoint(), terminator->getIterator()),
      [](Operation &op) { return &op; });
  Values outputs = terminator->getOperands();
  ForwardSweep sweep(b, findActiveValues(ops, inputs, outputs), inlineCalls);
  for (auto [input, tangent] : llvm::zip_equal(inputs, tangents))
    sweep.setTangent(input, tangent);
  b.setInsertionPoint(terminator);
  for (Operation *op : ops)
    if (failed(sweep.visit(op)))
      return failure();

  Values results = llvm::map_to_vector(
      outputs, [&](Value output) { return sweep.getPrimal(output); });
  for (Value output : outputs)
    if (isDifferentiable(output.getType()))
      results.push_back(sweep.getTangent(output));
  terminator->setOperands(results);
  for (Operation *op : llvm::reverse(ops))
    op->erase();
  return success();
}

} // namespace sgrad
