//===- EdgesBuilder.cpp - Copies ops into an edge program -----------------===//

#include "EdgesBuilder.h"
#include "Edges/Evaluator.h"
#include "Edges/Rows.h"
#include "Formulas.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Transforms/RegionUtils.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace sgrad {

std::optional<RowForm> findRowForm(Operation *op, const EqualSizes &sizes) {
  std::optional<RowForm> form = getRowForm(op);
  if (!form)
    return std::nullopt;
  // Otherwise the sizes of a program would be asked of its own results.
  for (Value result : op->getResults())
    for (int64_t dim : llvm::seq(getRank(result)))
      if (!Emitter::findSizeSource(result, dim))
        return std::nullopt;

  bool holds = true;
  if (auto generic = dyn_cast<linalg::GenericOp>(op);
      generic && form->combiner) {
    holds = matchUniformConstant(generic.getOutputs().front()) ==
            getNeutral(*form->combiner).getNumber();
  } else if (isa<rt::ViewOp, OffsetSizeAndStrideOpInterface>(op)) {
    Emitter b(op);
    Sizes from = b.getSizes(op->getOperand(0));
    Sizes to = b.getSizes(op->getResult(0));
    holds = isa<rt::ViewOp>(op) ? sizes.keepsRows(from, to)
                                : sizes.areEqual(from.front(), to.front());
  }
  return holds ? form : std::nullopt;
}

EdgesBuilder::EdgesBuilder(Operation *last, Operation *origin,
                           const EqualSizes &sizes, Filter isComputed)
    : outside(origin), b(origin), sizes(sizes),
      isComputed(std::move(isComputed)) {
  outside.setInsertionPointAfter(last);
  b.setInsertionPointToEnd(body.get());
}

bool EdgesBuilder::canCopy(Operation *op) const {
  std::optional<RowForm> form = findRowForm(op, sizes);
  return form && llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
           Operation *source = operand.get().getDefiningOp();
           return form->readsRows(operand) || !isComputed(operand.get()) ||
                  isBlank(source) || !asFormula(op);
         });
}

Value EdgesBuilder::addInput(Value tensor, rt::Side side, Type type) {
  for (auto [input, argument] : llvm::zip_equal(inputs, body->getArguments()))
    if (input.tensor == tensor && input.side.kind == side.kind &&
        input.side.list == side.list && argument.getType() == type)
      return argument;
  inputs.push_back({tensor, side});
  return body->addArgument(type, b.getLoc());
}

/// The input that stands for `op`, or null if that is no gather of whole rows.
Value EdgesBuilder::addGather(Operation *op) {
  std::optional<Gather> gather = Gather::match(op);
  // A list that follows from floats may be a result of this very program.
  if (!gather ||
      (isComputed(gather->list) && !isReindexing(gather->list.getDefiningOp())))
    return {};
  Value result = op->getResult(0);
  if (!sizes.areEqual(Exprs(outside.getSizes(gather->table)).drop_front(),
                      Exprs(outside.getSizes(result)).drop_front()))
    return {};
  return addInput(gather->table,
                  {gather->isGuarded ? rt::Side::GuardedNode : rt::Side::Node,
                   gather->list},
                  result.getType());
}

/// One formula for `tensor`, which reads any rows of what it needs.
Value EdgesBuilder::evaluate(Value tensor) {
  b.setLoc(getOrigin(tensor.getDefiningOp()));
  Value formula = b.generate(outside.getSizes(tensor), [&](Exprs i) {
    return Evaluator(b, outside, sizes, isComputed).evaluate(tensor, i);
  });
  return b.cast(formula, tensor.getType());
}

Value EdgesBuilder::copyBlank(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  if (!isBlank(op))
    return tensor;
  IRMapping mapping;
  if (auto fill = dyn_cast<linalg::GenericOp>(op))
    mapping.map(
        fill.getOutputs().front(),
        b.cast(b.empty(outside.getSizes(tensor), getElementType(tensor)),
               tensor.getType()));
  return b.clone(*op, mapping)->getResult(0);
}

Operation *EdgesBuilder::copy(Operation *op) {
  RowForm form = *getRowForm(op);
  Values operands;
  for (OpOperand &operand : op->getOpOperands())
    operands.push_back(form.readsRows(operand) ? getRows(operand.get())
                                               : copyBlank(operand.get()));
  Operation *inner = b.clone(*op);
  inner->setOperands(operands);
  for (auto [result, own] : llvm::zip(op->getResults(), inner->getResults()))
    rows[result] = own;
  return inner;
}

Value EdgesBuilder::getRows(Value tensor) {
  if (Value known = rows.lookup(tensor))
    return known;
  Operation *op = tensor.getDefiningOp();
  Value result;
  if (isBlank(op))
    result = copyBlank(tensor);
  else if (!isComputed(tensor))
    result = addInput(tensor, {rt::Side::Listed}, tensor.getType());
  else if (Value gathered = addGather(op))
    result = gathered;
  else if (canCopy(op))
    result = copy(op)->getResult(cast<OpResult>(tensor).getResultNumber());
  else
    result = evaluate(tensor);
  return rows[tensor] = result;
}

void EdgesBuilder::addOptional(ArrayRef<Value> tensors,
                               const Filter &fallback) {
  auto branch = scf::IfOp::create(b, TypeRange(ValueRange(tensors)),
                                  outside.materialize(true),
                                  /*withElseRegion=*/true);
  b.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(b, llvm::map_to_vector(tensors, [&](Value tensor) {
                         return addInput(tensor, {rt::Side::Optional},
                                         tensor.getType());
                       }));
  b.setInsertionPointToStart(branch.elseBlock());
  {
    llvm::SaveAndRestore filter(isComputed, fallback);
    llvm::SaveAndRestore scope(rows);
    scf::YieldOp::create(b, llvm::map_to_vector(tensors, [&](Value tensor) {
                           return getRows(tensor);
                         }));
  }
  b.setInsertionPointAfter(branch);
  for (auto [tensor, result] : llvm::zip_equal(tensors, branch.getResults()))
    rows[tensor] = result;
}

void EdgesBuilder::addResults(Operation *op, const Filter &isWanted) {
  RowForm form = *getRowForm(op);
  if (!count)
    count = outside.materialize(outside.getSize(form.operands[0]->get(), 0));
  auto scatter = dyn_cast<rt::ScatterOp>(op);
  rt::Side side{rt::Side::Listed};
  if (form.combiner)
    side = {scatter ? rt::Side::Node : rt::Side::Shared,
            scatter ? scatter.getIndices() : Value(), *form.combiner};
  if (!scatter && !rows.contains(op->getResult(0)))
    copy(op);
  for (Value result : op->getResults()) {
    if (isWanted && !isWanted(result))
      continue;
    auto type = cast<RankedTensorType>(result.getType());
    results.push_back({type, side, {}});
    for (int64_t dim : llvm::seq(type.getRank()))
      if (type.isDynamicDim(dim))
        results.back().dynamicSizes.push_back(
            outside.materialize(outside.getSize(result, dim)));
    originals.push_back(result);
    yielded.push_back(getRows(scatter ? scatter.getUpdates() : result));
  }
}

rt::EdgesOp
EdgesBuilder::finish(function_ref<bool(Operation *)> shouldReplace) {
  rt::YieldOp::create(b, yielded);
  // Whatever tensor the region still names is shared.
  DenseSet<Block *> own{body.get()};
  body->walk([&](Block *block) { own.insert(block); });
  body->walk([&](Operation *op) {
    for (OpOperand &operand : op->getOpOperands())
      if (Value value = operand.get(); isa<TensorType>(value.getType()) &&
                                       !own.contains(value.getParentBlock()))
        operand.set(addInput(value, {rt::Side::Shared}, value.getType()));
  });
  auto op = rt::EdgesOp::create(outside, count, inputs, results);
  op.getRegion().push_back(body.release());
  for (auto [original, result] : llvm::zip_equal(originals, op.getResults()))
    original.replaceUsesWithIf(
        result, [&](OpOperand &use) { return shouldReplace(use.getOwner()); });
  return op;
}

} // namespace sgrad
