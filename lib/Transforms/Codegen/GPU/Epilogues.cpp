//===- Epilogues.cpp - Elementwise ops at a reduction's end ---------------===//

#include "Epilogues.h"
#include "Analysis/BufferAccesses.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/LinalgUtils.h"

using namespace mlir;

namespace sgrad {
namespace {

/// How the ops of one kernel use a root.
struct Use {
  /// The one view through which each point touches only its own element, if
  /// any.
  Value pointwise;
  bool isWritten = false;
};

using Uses = llvm::SmallDenseMap<Value, Use>;

} // namespace

static void addUses(linalg::LinalgOp op, Uses &uses) {
  AffineMap point = op.getIndexingMapsArray().back();
  op->walk([&](Operation *user) {
    for (OpOperand &operand : user->getOpOperands()) {
      Value view = operand.get();
      if (!isa<MemRefType>(view.getType()))
        continue;
      Use &use = uses.try_emplace(getRoot(view), Use{view}).first->second;
      if (user != op || view != use.pointwise ||
          op.getMatchingIndexingMap(&operand) != point)
        use.pointwise = nullptr;
      use.isWritten |= user == op && op.isDpsInit(&operand);
    }
  });
}

size_t countEpilogues(ArrayRef<linalg::LinalgOp> ops) {
  linalg::LinalgOp reduction = ops.front();
  AffineMap output = reduction.getIndexingMapsArray().back();
  if (reduction.getNumDpsInits() != 1 || !output.isProjectedPermutation() ||
      output.isPermutation())
    return 0;
  Uses uses;
  addUses(reduction, uses);
  size_t count = 0;
  for (; count + 1 < ops.size(); ++count) {
    linalg::LinalgOp next = ops[count + 1];
    // To share a buffer of results is to have their shape.
    bool sharesResults = llvm::any_of(next->getOperands(), [&](Value operand) {
      return uses.lookup(getRoot(operand)).isWritten;
    });
    if (getPreviousEffect(next) != ops[count] || !sharesResults ||
        next.getNumLoops() != output.getNumResults() ||
        !next.getIndexingMapsArray().back().isIdentity())
      break;
    addUses(next, uses);
    if (llvm::any_of(uses, [&](const auto &entry) {
          auto [root, use] = entry;
          return use.isWritten && !(use.pointwise && isUnaliased(root, next));
        }))
      break;
  }
  return count;
}

} // namespace sgrad
