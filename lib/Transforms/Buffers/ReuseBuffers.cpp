//===- ReuseBuffers.cpp - Elementwise ops in place ------------------------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_REUSEBUFFERSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

static bool isFreshCall(Operation *op) {
  return op->hasTrait<RuntimeCall>() && !op->hasTrait<SharedResults>();
}

/// Whether only `op` sees `buffer` from `op` on, and there only through `map`.
static bool diesAt(Value buffer, linalg::LinalgOp op, AffineMap map) {
  Operation *source = buffer.getDefiningOp();
  bool isOwned = source ? isa<memref::AllocOp>(source) || isFreshCall(source)
                        : isWritableArgument(buffer);
  if (!isOwned || buffer.getParentBlock() != op->getBlock())
    return false;
  return llvm::all_of(buffer.getUses(), [&](OpOperand &use) {
    Operation *user = use.getOwner();
    if (user == op)
      return op.isDpsInput(&use) && op.getMatchingIndexingMap(&use) == map;
    bool makesNoAlias =
        isFreshCall(user) ||
        isa<linalg::LinalgOp, rt::ReadOp, memref::LoadOp, memref::StoreOp>(
            user);
    return isa<memref::DimOp>(user) ||
           (makesNoAlias &&
            op->getBlock()->findAncestorOpInBlock(*user)->isBeforeInBlock(op));
  });
}

static void reuseInputs(linalg::LinalgOp op) {
  for (OpOperand &output : op.getDpsInitsMutable()) {
    auto alloc = output.get().getDefiningOp<memref::AllocOp>();
    AffineMap map = op.getMatchingIndexingMap(&output);
    Block *block = op->getBlock();
    if (!alloc || alloc->getBlock() != block || !map.isPermutation() ||
        llvm::any_of(alloc->getUsers(), [&](Operation *user) {
          return block->findAncestorOpInBlock(*user)->isBeforeInBlock(op);
        }))
      continue;
    for (Value input : op.getDpsInputs()) {
      if (input.getType() == alloc.getType() && diesAt(input, op, map)) {
        replaceOp(alloc, input);
        break;
      }
    }
  }
}

namespace {
struct ReuseBuffersPass : impl::ReuseBuffersPassBase<ReuseBuffersPass> {
  void runOnOperation() override {
    llvm::for_each(collect<linalg::LinalgOp>(getOperation()), reuseInputs);
  }
};
} // namespace

} // namespace sgrad
