//===- GradOps.cpp - What all backward ops share --------------------------===//

#include "SparseGrad/Dialect/GradOps.h"

#include "SparseGrad/Dialect/Decomposer.h"
#include "SparseGrad/Dialect/Ops/ReductionOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/ShapeRule.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/OwningOpRef.h"

using namespace mlir;

namespace sgrad {

static constexpr StringLiteral kWrt = "wrt";

LogicalResult addGradOp(ReverseSweep &sweep, Operation *op,
                        const GradOpInfo &info) {
  Emitter &b = sweep.getEmitter();
  OperationState state(b.getLoc(), (info.forwardName + "_grad").str());
  for (Value output : op->getResults().take_front(info.numOutputs))
    state.addOperands(sweep.getCotangent(output));
  state.addOperands(op->getResults().take_front(info.savesResult));
  state.addOperands(op->getResults().drop_front(info.numOutputs));
  if (info.savesOperands)
    state.addOperands(op->getOperands());

  SmallVector<int64_t> wrt;
  for (auto [index, operand] : llvm::enumerate(op->getOperands())) {
    if (sweep.isActive(operand) &&
        cast<DifferentiableOpInterface>(op).isDifferentiableOperand(index)) {
      wrt.push_back(index);
      state.addTypes(operand.getType());
    }
  }
  state.addAttributes(op->getAttrDictionary().getValue());
  state.addAttribute(kWrt, b.getDenseI64ArrayAttr(wrt));

  Operation *gradOp = b.OpBuilder::create(state);
  for (auto [index, gradient] : llvm::zip_equal(wrt, gradOp->getResults()))
    sweep.accumulate(op->getOperand(index), gradient);
  return success();
}

namespace {
/// The operands of a backward op, by role.
struct GradOperands {
  GradOperands(Operation *gradOp, const GradOpInfo &info)
      : gradOp(gradOp), info(info),
        wrt(gradOp->getAttrOfType<DenseI64ArrayAttr>(kWrt).asArrayRef()) {
    ValueRange rest = gradOp->getOperands();
    cotangents = rest.take_front(info.numOutputs);
    result = rest.slice(info.numOutputs, info.savesResult);
    rest = rest.drop_front(info.numOutputs + info.savesResult);
    byproducts = rest.take_front(info.numByproducts);
    inputs = info.savesOperands ? rest.drop_front(info.numByproducts) : result;
  }

  /// The forward op again, on `operands`, in no block.
  Operation *createForwardOp(ValueRange operands) const {
    OperationState state(gradOp->getLoc(), info.forwardName);
    state.addOperands(operands);
    state.addTypes(cotangents.getTypes());
    state.addTypes(byproducts.getTypes());
    state.attributes = gradOp->getAttrDictionary();
    state.attributes.erase(kWrt);
    return Operation::create(state);
  }

  Operation *gradOp;
  const GradOpInfo &info;
  ArrayRef<int64_t> wrt;
  ValueRange cotangents, result, byproducts, inputs;
};
} // namespace

void checkGradShapes(ShapeRule &rule, Operation *gradOp,
                     const GradOpInfo &info) {
  GradOperands operands(gradOp, info);
  OwningOpRef<Operation *> forward = operands.createForwardOp(operands.inputs);
  ShapeRule forwardRule(*forward, rule.getEmitter());
  cast<ShapeRuleOpInterface>(*forward).checkShapes(forwardRule);
  if (forwardRule.failed())
    return rule.abandon();

  Values likeResults = operands.cotangents;
  llvm::append_range(likeResults, operands.byproducts);
  for (auto [value, sizes] :
       llvm::zip(likeResults, forwardRule.getResultSizes()))
    rule.match(value, sizes, "the forward result");
  for (Value result : operands.result) {
    rule.match(result, forwardRule.getResultSizes()[0], "the forward result");
    rule.requireSparseRank(result, getSparseRank(likeResults[0].getType()));
  }

  rule.require(operands.wrt.size() == gradOp->getNumResults(),
               "has {} results, but 'wrt' lists {} operands",
               {gradOp->getNumResults(), operands.wrt.size()});
  for (int64_t index : operands.wrt) {
    bool isValid =
        uint64_t(index) < operands.inputs.size() &&
        isDifferentiable(operands.inputs[index].getType()) &&
        cast<DifferentiableOpInterface>(*forward).isDifferentiableOperand(
            index);
    if (rule.require(isValid, "cannot differentiate operand {}", {index}))
      rule.yieldLike(operands.inputs[index]);
  }
}

Values differentiateForwardOp(Decomposer &b, Operation *gradOp,
                              const GradOpInfo &info) {
  GradOperands operands(gradOp, info);
  // In a block of its own, an operand that is passed twice is two values.
  OwningOpRef<scf::ExecuteRegionOp> scope =
      scf::ExecuteRegionOp::create(b, TypeRange());
  Emitter inner(b.getLoc(), b.getContext());
  SmallVector<Location> locations(operands.inputs.size(), b.getLoc());
  Block *block = inner.createBlock(&scope->getRegion(), {},
                                   operands.inputs.getTypes(), locations);
  Operation *forward =
      inner.insert(operands.createForwardOp(block->getArguments()));
  auto yield = scf::YieldOp::create(
      inner, forward->getResults().take_front(info.numOutputs));
  if (failed(Decomposer::run(cast<DecomposableOpInterface>(forward),
                             /*forAutodiff=*/true)))
    return {};

  inner.setInsertionPoint(yield);
  Values outputs = yield.getOperands(), cotangents = operands.cotangents;
  for (auto [output, cotangent] : llvm::zip_equal(outputs, cotangents))
    if (isSparse(output))
      cotangent = MaskAsOp::create(inner, output.getType(), cotangent, output);
  FailureOr<Values> gradients = ReverseSweep::pullBack(
      inner, selectGradients(operands.wrt, block->getArguments()), outputs,
      cotangents);
  if (failed(gradients))
    return {};

  yield->setOperands(*gradients);
  for (auto [argument, input] :
       llvm::zip(block->getArguments(), operands.inputs))
    argument.replaceAllUsesWith(input);
  Values results = yield.getOperands();
  yield.erase();
  gradOp->getBlock()->getOperations().splice(gradOp->getIterator(),
                                             block->getOperations());
  return results;
}

Values selectGradients(ArrayRef<int64_t> wrt, ValueRange gradients) {
  return llvm::map_to_vector(wrt,
                             [&](int64_t index) { return gradients[index]; });
}

Value unbroadcast(Emitter &b, Value gradient, Value like) {
  auto sum = [&](ArrayRef<int64_t> dims, bool keep) {
    if (!dims.empty())
      gradient = b.infer<SumOp>(
          gradient, {b.getNamedAttr("dims", b.getDenseI64ArrayAttr(dims)),
                     b.getNamedAttr("keep_dims", b.getBoolAttr(keep))});
  };
  auto shapeOf = [](Value value) {
    return cast<ShapedType>(value.getType()).getShape();
  };
  sum(llvm::to_vector(llvm::seq(getRank(gradient) - getRank(like))), false);
  SmallVector<int64_t> stretched;
  for (auto [dim, size] : llvm::enumerate(shapeOf(like)))
    if (size == 1 && shapeOf(gradient)[dim] != 1)
      stretched.push_back(dim);
  sum(stretched, true);
  return isSparse(gradient) ? b.infer<ToDenseOp>(gradient) : gradient;
}

} // namespace sgrad
