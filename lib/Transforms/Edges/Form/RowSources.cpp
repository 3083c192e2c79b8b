//===- RowSources.cpp - Whether to load rows or compute them --------------===//

#include "RowSources.h"
#include "Edges/Rows.h"
#include "Formulas.h"
#include "Lower/Halves.h"
#include "PassSupport.h"
#include "Policy.h"

#include "SparseGrad/Dialect/Rt/EdgeOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include <map>

using namespace mlir;

namespace sgrad {

/// Of what must be avoided if at all possible.
static constexpr int64_t kProhibitive = int64_t(1) << 48;

bool costsNothing(Operation *op) {
  linalg::GenericOp formula = asFormula(op);
  return isa<rt::ViewOp, tensor::CastOp>(op) ||
         matchWidened(op->getResult(0)) ||
         (formula && llvm::hasSingleElement(*formula.getBody()) &&
          !formula.getIndexingMapsArray().front().isPermutation());
}

bool isOptionalInput(OpOperand &use) {
  auto user = dyn_cast<rt::EdgesOp>(use.getOwner());
  size_t input = use.getOperandNumber() - 1;
  return user && input < user.getInputs().size() &&
         user.getKinds()[input] == rt::Side::Optional;
}

RowSources::RowSources(const Clusters &clusters, ArrayRef<Operation *> members)
    : clusters(clusters), computed(members.begin(), members.end()) {
  llvm::SetVector<Value> wanted;
  for (Operation *op : members)
    for (Value tensor : getOperands(op))
      if (!isComputed(tensor) && canCompute(tensor))
        wanted.insert(tensor);
  // A later tensor may follow cheaply from an earlier one.
  auto ordered = wanted.takeVector();
  llvm::sort(ordered, [](Value lhs, Value rhs) {
    return lhs.getDefiningOp()->isBeforeInBlock(rhs.getDefiningOp());
  });
  for (Value tensor : ordered)
    obtain(tensor);
  chooseOptional();
}

Values RowSources::getOperands(Operation *op) const {
  return getRowOperands(*clusters.getForm(op));
}

bool RowSources::canCompute(Value tensor) const {
  Operation *op = tensor.getDefiningOp();
  const RowForm *form = clusters.getForm(op);
  return form && !form->combiner && op->getNumResults() == 1;
}

/// Whether `tensor` will be in memory whatever this group chooses.
bool RowSources::isRequired(Value tensor) const {
  if (!canCompute(tensor) || required.contains(tensor))
    return true;
  Operation *op = tensor.getDefiningOp();
  return !costsNothing(op) &&
         llvm::any_of(tensor.getUses(), [&](OpOperand &use) {
           if (!clusters.readsRows(use))
             return !isOptionalInput(use);
           return !clusters.isOnEdges(op) &&
                  clusters.getNumber(use.getOwner()) < 0;
         });
}

int64_t RowSources::priceLoading(Value tensor) const {
  int64_t traffic = estimateRowBytes(tensor) * policy::kByteCost;
  if (isRequired(tensor) || llvm::any_of(tensor.getUses(), isOptionalInput))
    return traffic;
  // Only a group can leave out its result when memory is short.
  Operation *op = tensor.getDefiningOp();
  if (costsNothing(op) ||
      (clusters.isOnEdges(op) && isWide(tensor) && clusters.getNumber(op) < 0))
    return kProhibitive;
  return 2 * traffic;
}

int64_t RowSources::priceComputing(Value tensor, size_t depth) {
  if (!canCompute(tensor) || depth == policy::kMaxRecomputedOps)
    return kProhibitive;
  if (auto known = prices.find(tensor); known != prices.end())
    return known->second;
  Operation *op = tensor.getDefiningOp();
  int64_t price = estimateRowWork(op, *clusters.getForm(op));
  for (Value operand :
       llvm::SetVector<Value>(llvm::from_range, getOperands(op)))
    if (!isComputed(operand) && !loaded.contains(operand))
      price +=
          std::min(priceLoading(operand), priceComputing(operand, depth + 1));
  return prices[tensor] = std::min(price, kProhibitive);
}

void RowSources::obtain(Value tensor) {
  if (isComputed(tensor) || loaded.contains(tensor))
    return;
  prices.clear();
  if (computed.size() >= 2 * policy::kMaxTileOps ||
      priceLoading(tensor) <= priceComputing(tensor, 0)) {
    loaded.insert(tensor);
    return;
  }
  computed.insert(tensor.getDefiningOp());
  for (Value operand : getOperands(tensor.getDefiningOp()))
    obtain(operand);
}

/// Makes `tensors` optional if a few ops compute them, from fewer bytes. Those
/// are plain formulas, and ops of the clusters from `firstCluster` on.
bool RowSources::tryFallback(ArrayRef<Value> tensors, int firstCluster) {
  llvm::SetVector<Value> reached(llvm::from_range, tensors);
  Values inner, leaves;
  int64_t sparedBytes = 0;
  for (size_t i = 0; i < reached.size(); ++i) {
    Value tensor = reached[i];
    Operation *op = tensor.getDefiningOp();
    if (i < tensors.size())
      sparedBytes += estimateRowBytes(tensor);
    else if (isRequired(tensor))
      continue;
    else if (!clusters.isPlainFormula(op) &&
             (!isWide(tensor) || clusters.getNumber(op) < firstCluster)) {
      leaves.push_back(tensor);
      sparedBytes -= estimateRowBytes(tensor);
      continue;
    }
    inner.push_back(tensor);
    if (inner.size() > policy::kMaxRecomputedOps)
      return false;
    reached.insert_range(getOperands(op));
  }
  if (sparedBytes <= 0)
    return false;
  for (Value tensor : inner)
    fallback.insert(tensor.getDefiningOp());
  required.insert_range(leaves);
  llvm::append_range(optional, tensors);
  return true;
}

void RowSources::chooseOptional() {
  std::map<int, Values, std::greater<>> byCluster;
  for (Value tensor : loaded)
    if (Operation *op = tensor.getDefiningOp();
        clusters.isOnEdges(op) && clusters.getNumber(op) >= 0 && isWide(tensor))
      byCluster[clusters.getNumber(op)].push_back(tensor);
  // In a deep model, a layer's input is stored and the layer is computed again.
  for (auto &[cluster, tensors] : byCluster) {
    llvm::erase_if(tensors, [&](Value tensor) { return isRequired(tensor); });
    if (!tryFallback(tensors, 0))
      tryFallback(tensors, cluster);
  }
}

} // namespace sgrad
