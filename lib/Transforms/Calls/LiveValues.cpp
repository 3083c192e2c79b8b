//===- LiveValues.cpp - What a backward function saves --------------------===//
//
// An activation is computed again from the input of the norm before it, and the
// weights of attention from its queries and keys.
//
//===----------------------------------------------------------------------===//

#include "LiveValues.h"

#include "PassSupport.h"
#include "Policy.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"

using namespace mlir;
using linalg::GenericOp;

namespace sgrad {

/// Whether `op` costs next to nothing. A view must not be saved in any case:
/// the host would not know it for the argument that it is part of.
static bool isWorthRepeating(Operation *op, const DenseSet<Value> &needed) {
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    return needed.contains(dim.getSource());
  auto isScalar = [](Type type) { return type.isIntOrIndexOrFloat(); };
  return isa<arith::ConstantOp, rt::ConstantOp, rt::PopOp, rt::ViewOp,
             tensor::CastOp, tensor::EmptyOp, tensor::ExtractSliceOp>(op) ||
         matchFill(op) ||
         (isa<arith::ArithDialect>(op->getDialect()) &&
          llvm::all_of(op->getResultTypes(), isScalar));
}

static Value stripViews(Value value) {
  while (isa_and_present<rt::ViewOp, tensor::CastOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// Whether `value` is no scalar, vector or mask.
static bool isLarge(Value value) {
  auto type = dyn_cast<ShapedType>(value.getType());
  return type && !type.getElementType().isInteger(1) &&
         type.getRank() - llvm::count(type.getShape(), 1) >= 2;
}

/// Adds a loop nest that gives nothing but `result`, after the one that gives
/// it now. Null if that reads the old contents of an output.
static GenericOp cloneForResult(OpResult result) {
  auto op = cast<GenericOp>(result.getOwner());
  OpBuilder b(op->getNextNode());
  Block *body = op.getBody();
  OpOperand *output = op.getDpsInitOperand(result.getResultNumber());
  Value yielded = op.getMatchingYieldValue(output)->get();
  llvm::SetVector<Value> used;
  used.insert(yielded);
  SmallVector<Operation *> steps;
  for (Operation &step : llvm::reverse(body->without_terminator()))
    if (llvm::any_of(step.getResults(),
                     [&](Value value) { return used.contains(value); })) {
      steps.push_back(&step);
      used.insert_range(getInputs(&step));
    }
  if (llvm::any_of(op.getRegionOutputArgs(),
                   [&](Value old) { return used.contains(old); }))
    return nullptr;

  Values inputs, elements;
  SmallVector<AffineMap> maps;
  for (OpOperand *input : op.getDpsInputOperands())
    if (used.contains(op.getMatchingBlockArgument(input))) {
      inputs.push_back(input->get());
      elements.push_back(op.getMatchingBlockArgument(input));
      maps.push_back(op.getMatchingIndexingMap(input));
    }
  maps.push_back(op.getMatchingIndexingMap(output));
  return GenericOp::create(
      b, op.getLoc(), result.getType(), inputs, output->get(), maps,
      op.getIteratorTypesArray(),
      [&](OpBuilder &inner, Location loc, ValueRange arguments) {
        IRMapping local;
        local.map(elements, arguments.drop_back());
        for (Operation *step : llvm::reverse(steps))
          inner.clone(*step, local);
        linalg::YieldOp::create(inner, loc, local.lookupOrDefault(yielded));
      });
}

/// The inputs of `op` that are about as large as its result.
static llvm::SetVector<Value> getLargeInputs(Operation *op) {
  llvm::SetVector<Value> inputs = getInputs(op);
  if (auto nest = dyn_cast<GenericOp>(op))
    for (OpOperand &operand : nest->getOpOperands())
      if (nest.isDpsInit(&operand) ||
          getUnusedDimsBitVector(nest.getMatchingIndexingMap(&operand)).any())
        inputs.remove(operand.get());
  inputs.remove_if(std::not_fn(isLarge));
  return inputs;
}

/// Adds how to compute `tensor` from held ones, if `budget` has the arithmetic
/// for each of its elements.
bool LiveValues::findRecipes(Value tensor, int64_t &budget,
                             Recipes &found) const {
  Operation *op = tensor.getDefiningOp();
  if (auto product = dyn_cast_if_present<rt::GemmOp>(op)) {
    ArrayRef<int64_t> sizes =
        cast<ShapedType>(product.getLhs().getType()).getShape().take_back(2);
    int64_t depth = sizes[!product.getTransposeLhs()];
    if (ShapedType::isDynamic(depth))
      return false;
    budget -= depth / policy::kProductsPerAddition + 1;
  } else {
    auto nest = dyn_cast_if_present<GenericOp>(op);
    if (!nest || nest.getNumReductionLoops() ||
        !nest.getIndexingMapMatchingResult(cast<OpResult>(tensor))
             .isPermutation())
      return false;
    nest = cloneForResult(cast<OpResult>(tensor));
    if (!nest)
      return false;
    op = nest;
    budget -= policy::estimateArithmetic(nest) + 1;
  }
  found[tensor] = op;
  return budget >= 0 && llvm::all_of(getLargeInputs(op), [&](Value input) {
           input = stripViews(input);
           return held.contains(input) || found.contains(input) ||
                  findRecipes(input, budget, found);
         });
}

bool LiveValues::recompute(Value tensor) {
  int64_t budget = policy::kMaxRecomputedArithmetic;
  Recipes found;
  if (pinned.contains(tensor) || !isLarge(tensor) ||
      !findRecipes(tensor, budget, found))
    return false;
  for (auto [value, op] : found) {
    recipes.insert({value, op});
    for (Value input : getInputs(op))
      if (!found.contains(stripViews(input)))
        pinned.insert(stripViews(input));
  }
  return true;
}

LiveValues::LiveValues(rt::SuspendOp suspend, ValueRange arguments,
                       bool recomputes) {
  for (Operation *op = suspend->getNextNode(); op; op = op->getNextNode())
    needed.insert_range(getInputs(op));
  held.insert_range(llvm::map_range(needed, stripViews));
  // The host has the results anyway.
  pinned.insert_range(llvm::map_range(suspend.getValues(), stripViews));

  auto isNeeded = [&](Value value) { return needed.contains(value); };
  auto save = [&](Value value) {
    (isHandle(value.getType()) ? handles : saved).push_back(value);
  };
  for (Operation *op = suspend->getPrevNode(); op; op = op->getPrevNode()) {
    bool isRepeated = isWorthRepeating(op, needed);
    for (Value result : llvm::make_filter_range(op->getResults(), isNeeded)) {
      if (isRepeated)
        needed.insert_range(getInputs(op));
      else if (recipes.contains(result) || (recomputes && recompute(result)))
        needed.insert_range(getInputs(recipes.lookup(result)));
      else
        save(result);
    }
  }
  llvm::for_each(llvm::make_filter_range(arguments, isNeeded), save);
}

void LiveValues::cloneWithSources(OpBuilder &b, Operation *op,
                                  IRMapping &mapping) const {
  for (Value input : getInputs(op)) {
    if (mapping.contains(input))
      continue;
    Operation *recipe = recipes.lookup(input);
    cloneWithSources(b, recipe ? recipe : input.getDefiningOp(), mapping);
    if (recipe)
      mapping.map(input, mapping.lookup(recipe->getResult(0)));
  }
  b.clone(*op, mapping);
}

} // namespace sgrad
