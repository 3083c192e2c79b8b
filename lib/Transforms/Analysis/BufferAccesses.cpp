//===- BufferAccesses.cpp - Which buffers a kernel touches ----------------===//

#include "BufferAccesses.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace sgrad {

bool isView(Operation *op) {
  return isa_and_present<ViewLikeOpInterface, memref::CastOp,
                         memref::ExtractStridedMetadataOp>(op);
}

bool isQuery(Operation *op) {
  return isa<memref::DimOp, memref::ExtractAlignedPointerAsIndexOp>(op);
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
                        : isQuery(user) || test(user);
  });
}

bool allocatesResults(Operation *op) {
  return isa<memref::AllocOp>(op) ||
         (op->hasTrait<RuntimeCall>() && !op->hasTrait<SharedResults>());
}

bool isUnaliased(Value root, Operation *op) {
  Operation *source = root.getDefiningOp();
  bool isOwned = source ? allocatesResults(source) : isWritableArgument(root);
  Block *block = op->getBlock();
  return isOwned && root.getParentBlock() == block &&
         allUsers(root, [&](Operation *user) {
           return isa<linalg::LinalgOp, rt::ReadOp, memref::LoadOp,
                      memref::PrefetchOp, memref::StoreOp, vector::LoadOp,
                      vector::StoreOp>(user) ||
                  allocatesResults(user) ||
                  op->isBeforeInBlock(block->findAncestorOpInBlock(*user));
         });
}

BufferAccesses getAccesses(Operation *op) {
  BufferAccesses accesses;
  op->walk([&](Operation *nested) {
    auto nest = dyn_cast<linalg::LinalgOp>(nested);
    for (OpOperand &operand : nested->getOpOperands())
      if (isa<MemRefType>(operand.get().getType()))
        accesses[getRoot(operand.get())] |=
            isa<memref::StoreOp, vector::StoreOp>(nested) ||
            (nest && nest.isDpsInit(&operand));
  });
  return accesses;
}

} // namespace sgrad
