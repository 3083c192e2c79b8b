//===- ReuseBuffers.cpp - Elementwise ops in place ------------------------===//

#include "Analysis/BufferAccesses.h"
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

/// Whether `root` is new storage, made in `block`.
static bool isFreshIn(Value root, Block *block) {
  Operation *source = root.getDefiningOp();
  return source && source->getBlock() == block &&
         (isa<memref::AllocOp>(source) || isFreshCall(source));
}

/// Has an op that reads a slice, and whose result is then copied over that
/// slice, write there itself. The gradients of slices are added up so.
static void updateSlice(linalg::CopyOp copy) {
  auto slice = copy.getOutputs()[0].getDefiningOp<memref::SubViewOp>();
  auto op = dyn_cast_if_present<linalg::GenericOp>(getPreviousEffect(copy));
  if (!slice || !op || op.getNumDpsInits() != 1)
    return;
  OpOperand *output = op.getDpsInitOperand(0);
  Value result = output->get(), base = getRoot(slice);
  AffineMap map = op.getMatchingIndexingMap(output);
  if (skipBufferCasts(copy.getInputs()[0]) != result ||
      getElementType(result) != getElementType(slice) || !map.isPermutation() ||
      !isFreshIn(result, op->getBlock()) ||
      op.payloadUsesValueFromOperand(output) ||
      !allUsers(result,
                [&](Operation *user) { return user == op || user == copy; }))
    return;
  auto isSlice = [&](OpOperand *input) {
    auto read = input->get().getDefiningOp<memref::SubViewOp>();
    return read && op.getMatchingIndexingMap(input) == map &&
           OperationEquivalence::isEquivalentTo(
               read, slice, OperationEquivalence::IgnoreLocations);
  };
  // Nothing else that the op reads may lie in the slice.
  SmallVector<OpOperand *> inputs = op.getDpsInputOperands();
  auto *old = llvm::find_if(inputs, isSlice);
  if (old == inputs.end() || !collect<rt::ReadOp>(op).empty() ||
      !collect<memref::LoadOp>(op).empty() ||
      (base.getDefiningOp() && !isFreshIn(base, base.getParentBlock())) ||
      llvm::any_of(inputs, [&](OpOperand *input) {
        Value root = getRoot(input->get());
        return input != *old && !op.isScalar(input) &&
               (root == base || !isFreshIn(root, op->getBlock()));
      }))
    return;
  output->set((*old)->get());
  copy.erase();
}

namespace {
struct ReuseBuffersPass : impl::ReuseBuffersPassBase<ReuseBuffersPass> {
  void runOnOperation() override {
    llvm::for_each(collect<linalg::CopyOp>(getOperation()), updateSlice);
    llvm::for_each(collect<linalg::LinalgOp>(getOperation()), reuseInputs);
  }
};
} // namespace

} // namespace sgrad
