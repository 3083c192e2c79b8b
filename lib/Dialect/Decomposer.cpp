//===- Decomposer.cpp - Replaces ops by their definitions -----------------===//

#include "SparseGrad/Dialect/Decomposer.h"
#include "SparseGrad/Dialect/ShapeRule.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace sgrad {

LogicalResult
Decomposer::run(DecomposableOpInterface op, bool forAutodiff,
                SmallVectorImpl<DecomposableOpInterface> *created) {
  Operation *previous = op->getPrevNode();
  Decomposer b(op, forAutodiff);
  if (auto shaped = dyn_cast<ShapeRuleOpInterface>(*op)) {
    ShapeRule rule(op, &b);
    shaped.checkShapes(rule);
    if (rule.failed())
      return failure();
    llvm::append_range(b.resultSizes, rule.getResultSizes());
  }

  // Whoever only needs a size gets it from the rule, and not from the result.
  bool isUsed = !isMemoryEffectFree(op);
  for (OpResult result : op->getResults()) {
    for (Operation *user : llvm::make_early_inc_range(result.getUsers())) {
      auto dimOp = dyn_cast<tensor::DimOp>(user);
      std::optional<int64_t> dim =
          dimOp ? dimOp.getConstantIndex() : std::nullopt;
      if (!dim || result.getResultNumber() >= b.resultSizes.size() ||
          uint64_t(*dim) >= uint64_t(getRank(result)) ||
          b.resultSizes[result.getResultNumber()][*dim].isUnknown()) {
        isUsed = true;
        continue;
      }
      dimOp.replaceAllUsesWith(b.materialize(
          b.resultSizes[result.getResultNumber()][*dim], b.getIndexType()));
      dimOp.erase();
    }
  }

  if (isUsed) {
    Values results = op.decompose(b);
    if (results.size() != op->getNumResults())
      return failure();
    for (auto [result, replacement] : llvm::zip(op->getResults(), results))
      result.replaceAllUsesWith(b.cast(replacement, result.getType()));
  }

  Block::iterator first =
      previous ? std::next(previous->getIterator()) : op->getBlock()->begin();
  if (created)
    for (Operation &built : llvm::make_range(first, op->getIterator()))
      built.walk(
          [&](DecomposableOpInterface inner) { created->push_back(inner); });
  op->erase();
  return success();
}

} // namespace sgrad
