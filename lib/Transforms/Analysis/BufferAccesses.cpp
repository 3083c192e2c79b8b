//===- BufferAccesses.cpp - Which buffers a kernel touches ----------------===//

#include "BufferAccesses.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace sgrad {

bool isView(Operation *op) {
  return isa_and_present<ViewLikeOpInterface, memref::CastOp,
                         memref::ExtractStridedMetadataOp>(op);
}

Value getRoot(Value memref) {
  while (isView(memref.getDefiningOp()))
    memref = memref.getDefiningOp()->getOperand(0);
  return memref;
}

Value skipBufferCasts(Value memref) {
  while (auto cast = memref.getDefiningOp<memref::CastOp>())
    memref = cast.getSource();
  return memref;
}

Operation *getPreviousEffect(Operation *op) {
  do
    op = op->getPrevNode();
  while (op && (isa<memref::AllocOp>(op) || isMemoryEffectFree(op)));
  return op;
}

bool allUsers(Value memref, function_ref<bool(Operation *)> test) {
  return llvm::all_of(memref.getUsers(), [&](Operation *user) {
    return isView(user) ? allUsers(user->getResult(0), test)
                        : isa<memref::DimOp>(user) || test(user);
  });
}

bool isUnaliased(Value root, Operation *op) {
  auto isFresh = [](Operation *call) {
    return call->hasTrait<RuntimeCall>() && !call->hasTrait<SharedResults>();
  };
  Operation *source = root.getDefiningOp();
  bool isOwned = source ? isa<memref::AllocOp>(source) || isFresh(source)
                        : isWritableArgument(root);
  Block *block = op->getBlock();
  return isOwned && root.getParentBlock() == block &&
         allUsers(root, [&](Operation *user) {
           return isa<linalg::LinalgOp, rt::ReadOp, memref::LoadOp,
                      memref::PrefetchOp, memref::StoreOp>(user) ||
                  isFresh(user) ||
                  op->isBeforeInBlock(block->findAncestorOpInBlock(*user));
         });
}

BufferAccesses getAccesses(Operation *op) {
  BufferAccesses accesses;
  op->walk([&](Operation *nested) {
    for (Value operand : nested->getOperands())
      if (isa<MemRefType>(operand.getType()))
        accesses[getRoot(operand)] |= isa<memref::StoreOp>(nested);
  });
  return accesses;
}

} // namespace sgrad
