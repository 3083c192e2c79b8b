//===- ReverseSweep.cpp - Reverse-mode differentiation --------------------===//

#include "Activity.h"
#include "Autodiff.h"

#include "SparseGrad/Dialect/Decomposer.h"
#include "SparseGrad/Dialect/Ops/ArithmeticOps.h"
#include "SparseGrad/Dialect/Ops/ProgramOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/ScopeExit.h"

using namespace mlir;

namespace sgrad {

Value buildZerosLike(Emitter &b, Value value) {
  Type type = value.getType();
  if (isa<TapeType>(type))
    return zipTapes(b, value, [&](ValueRange saved) {
      return buildZerosLike(b, saved[0]);
    });
  if (isa<TensorType>(type))
    return ZerosLikeOp::create(b, type, value);
  return b.materialize(0, type);
}

Value addGradients(Emitter &b, Value lhs, Value rhs) {
  Type type = lhs.getType();
  if (isa<TapeType>(type))
    return zipTapes(b, {lhs, rhs}, [&](ValueRange saved) {
      return addGradients(b, saved[0], saved[1]);
    });
  if (isa<TensorType>(type))
    return AddOp::create(b, type, lhs, rhs);
  return b.materialize(b.wrap(lhs) + b.wrap(rhs));
}

Value ReverseSweep::getCotangent(Value value) {
  Value cotangent = lookup(value);
  return cotangent ? cotangent : buildZerosLike(b, value);
}

void ReverseSweep::accumulate(Value value, Value gradient) {
  if (!gradient || !isActive(value))
    return;
  Type type = value.getType();
  if (isSparse(type) && gradient.getType() != type)
    gradient = ConvertOp::create(b, type, gradient);
  gradient = b.cast(gradient, type);
  if (Value earlier = lookup(value))
    gradient = addGradients(b, earlier, gradient);
  cotangents[value] = gradient;
}

Values ReverseSweep::getActiveCaptures(Operation *op) const {
  return llvm::filter_to_vector(getCaptures(op),
                                [&](Value value) { return isActive(value); });
}

LogicalResult ReverseSweep::run(ArrayRef<Operation *> ops) {
  llvm::scope_exit restoreLocation([&, loc = b.getLoc()] { b.setLoc(loc); });
  for (Operation *op : llvm::reverse(ops)) {
    Values results = op->getResults();
    if (llvm::none_of(results, [&](Value result) { return lookup(result); }))
      continue;
    // An input of the differentiation may be the result of an op.
    if (llvm::none_of(op->getOperands(),
                      [&](Value v) { return isActive(v); }) &&
        getActiveCaptures(op).empty())
      continue;

    auto rule = dyn_cast<DifferentiableOpInterface>(op);
    if (!rule)
      return emitError(op->getLoc())
             << "cannot differentiate '" << op->getName()
             << "': it has no derivative rule; use 'sgrad.stop_gradient' or a "
                "function with 'sgrad.gradient'";
    b.setLoc(op->getLoc());
    if (failed(rule.buildVjp(*this)))
      return failure();
    // The rule may have replaced the op, whose results' addresses are then
    // free.
    for (Value result : results)
      cotangents.erase(result);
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
    clones.back()->walk([](Operation *nested) {
      if (isa<PrintOp, rt::PrintOp>(nested))
        nested->erase();
    });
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

  // An active op that has no rule is differentiated through its decomposition.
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
    for (Operation *root : ops)
      root->walk([&](DecomposableOpInterface op) {
        if (!isa<DifferentiableOpInterface>(*op) &&
            llvm::any_of(op->getResults(),
                         [&](Value result) { return active.contains(result); }))
          ruleless.push_back(op);
      });
    for (DecomposableOpInterface op : llvm::reverse(ruleless))
      if (failed(Decomposer::run(op, /*forAutodiff=*/true)))
        return failure();
    changed = !ruleless.empty();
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
  registerScalarDerivatives(registry);
  registerTensorDerivatives(registry);
}

} // namespace sgrad
