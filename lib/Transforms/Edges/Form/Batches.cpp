//===- Batches.cpp - Ops that can share a loop ----------------------------===//

#include "Batches.h"
#include "Policy.h"

#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace sgrad {

/// Moves `batch` to just before `target`, and all that depends on it to just
/// after. Fails if that includes `target`, an op with an effect, or one of
/// `pinned`.
static LogicalResult delay(const Batch &batch, Operation *target,
                           const DenseSet<Operation *> &pinned) {
  llvm::SetVector<Operation *> moved(batch.begin(), batch.end());
  for (size_t i = 0; i < moved.size(); ++i) {
    for (Operation *nested : moved[i]->getUsers()) {
      Operation *user = target->getBlock()->findAncestorOpInBlock(*nested);
      if (target->isBeforeInBlock(user) || moved.contains(user))
        continue;
      if (user == target || !isMemoryEffectFree(user) || pinned.contains(user))
        return failure();
      moved.insert(user);
    }
  }
  auto ordered = moved.takeVector();
  llvm::sort(ordered, [](Operation *lhs, Operation *rhs) {
    return rhs->isBeforeInBlock(lhs);
  });
  for (Operation *op : ordered)
    op->moveAfter(target);
  for (Operation *op : batch)
    op->moveBefore(target);
  return success();
}

DenseMap<Operation *, Batch>
formBatches(Block &block, function_ref<bool(Operation *)> isMember,
            function_ref<bool(const Batch &, Operation *)> canJoin) {
  SmallVector<Batch> batches;
  // The ops that share a batch, which must stay together.
  DenseSet<Operation *> pinned;
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
    if (!isMember(op))
      continue;
    Batch joined;
    for (size_t i = 1; i <= std::min(policy::kMaxTriedBatches, batches.size());
         ++i) {
      Batch *batch = batches.end() - i;
      if (canJoin(*batch, op) && succeeded(delay(*batch, op, pinned))) {
        joined = std::move(*batch);
        batches.erase(batch);
        pinned.insert(joined.back());
        pinned.insert(op);
        break;
      }
    }
    joined.push_back(op);
    batches.push_back(std::move(joined));
  }
  DenseMap<Operation *, Batch> byLast;
  for (Batch &batch : batches)
    byLast[batch.back()] = batch;
  return byLast;
}

} // namespace sgrad
