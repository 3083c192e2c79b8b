//===- PlaceReleases.cpp - Reference counting for buffers and handles -----===//
//
// Upstream's ownership-based deallocation compares pointers at run time, in
// quadratic time, and cannot share a buffer with a pattern or a caller. With a
// count on every object, each block is one linear walk.
//
//===----------------------------------------------------------------------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_PLACERELEASESPASS
#include "SparseGrad/Transforms/Passes.h.inc"

static bool isCounted(Value value) {
  return isa<MemRefType>(value.getType()) || isHandle(value.getType());
}

/// The value that holds the reference which `value` relies on.
static Value getOwner(Value value) {
  while (Operation *op = value.getDefiningOp()) {
    if (!isa<ViewLikeOpInterface, memref::CastOp,
             memref::ExtractStridedMetadataOp>(op))
      break;
    value = op->getOperand(0);
  }
  return value;
}

/// Whether `op` takes over a reference to each of its operands.
static bool consumesOperands(Operation *op) {
  return op->hasTrait<OpTrait::IsTerminator>() ||
         isa<scf::ForOp, scf::WhileOp>(op);
}

static void placeReleases(Block &block) {
  SmallVector<Operation *> ops =
      llvm::map_to_vector(block, [](Operation &op) { return &op; });
  struct LastUse {
    /// Null for an unused argument.
    Operation *op;
    /// Whether it is only as an operand that `op` consumes.
    bool canMove = false;
  };
  llvm::MapVector<Value, LastUse> owned;
  if (!isa<func::FuncOp>(block.getParentOp()))
    for (Value argument :
         llvm::make_filter_range(block.getArguments(), isCounted))
      owned[argument] = {nullptr};

  for (Operation *op : ops) {
    // Operands come first, so a use in a region has the last word.
    op->walk<WalkOrder::PreOrder>([&](Operation *user) {
      // A size is in the descriptor, which outlives the buffer.
      if (isa<memref::DimOp>(user))
        return;
      for (Value operand :
           llvm::make_filter_range(user->getOperands(), isCounted))
        if (auto *found = owned.find(getOwner(operand)); found != owned.end())
          found->second = {op, user == op && consumesOperands(op)};
    });
    for (Value result : llvm::make_filter_range(op->getResults(), isCounted))
      if (getOwner(result) == result)
        owned[result] = {op};
  }

  DenseSet<Value> moved;
  for (Operation *op : ops) {
    for (Region &region : op->getRegions())
      for (Block &nested : region)
        placeReleases(nested);
    if (!consumesOperands(op))
      continue;
    Emitter b(op);
    for (Value operand :
         llvm::make_filter_range(op->getOperands(), isCounted)) {
      Value owner = getOwner(operand);
      LastUse last = owned.lookup(owner);
      if (last.op != op || !last.canMove || !moved.insert(owner).second)
        rt::RetainOp::create(b, operand);
    }
  }

  Emitter b(block.getParentOp());
  for (auto [value, last] : llvm::reverse(owned)) {
    if (moved.contains(value))
      continue;
    if (last.op)
      b.setInsertionPointAfter(last.op);
    else
      b.setInsertionPointToStart(&block);
    rt::ReleaseOp::create(b, value);
  }
  // The result of an `arith.select` is one of its operands. It takes a
  // reference of its own, before the releases that follow the op could free
  // that operand.
  for (Operation *op : ops) {
    if (isa<arith::SelectOp>(op) && isCounted(op->getResult(0))) {
      b.setInsertionPointAfter(op);
      rt::RetainOp::create(b, op->getResult(0));
    }
  }
}

namespace {
struct PlaceReleasesPass : impl::PlaceReleasesPassBase<PlaceReleasesPass> {
  void runOnOperation() override {
    if (getOperation()->hasAttr(rt::RtDialect::kKernelAttr))
      return;
    for (Block &block : getOperation())
      placeReleases(block);
  }
};
} // namespace

} // namespace sgrad
