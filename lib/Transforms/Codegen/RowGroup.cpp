//===- RowGroup.cpp - Nests over the same rows ----------------------------===//

#include "RowGroup.h"
#include "Analysis/BufferAccesses.h"
#include "PassSupport.h"
#include "Policy.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace sgrad {

/// The greatest depth at which a row of `memref` is that row of its root.
static unsigned getSharedDepth(Value memref) {
  memref = skipBufferCasts(memref);
  if (!isView(memref.getDefiningOp()))
    return getRank(memref);
  auto getWidth = [](Value value) -> int64_t {
    ArrayRef<int64_t> shape = cast<MemRefType>(value.getType()).getShape();
    return shape.empty() || ShapedType::isDynamicShape(shape.drop_front())
               ? 0
               : ShapedType::getNumElements(shape.drop_front());
  };
  auto reshape = memref.getDefiningOp<memref::ReinterpretCastOp>();
  return reshape && getWidth(memref) &&
         getWidth(memref) == getWidth(reshape.getSource()) &&
         getSharedDepth(reshape.getSource());
}

RowNest::RowNest(linalg::LinalgOp op) {
  AffineMap output = op.getIndexingMapsArray().back();
  ArrayRef<AffineExpr> rows =
      output.getResults().take_while(llvm::IsaPred<AffineDimExpr>);
  Emitter b(op);
  Sizes loopSizes = getLoopSizes(b, op), ordered;
  // A dimension that a reduction has kept makes no more rows.
  while (op.getNumReductionLoops() && rows.size() > 1 &&
         loopSizes[cast<AffineDimExpr>(rows.back()).getPosition()].is(1))
    rows = rows.drop_back();
  depth = rows.size();
  for (AffineExpr loop : rows)
    ordered.push_back(loopSizes[cast<AffineDimExpr>(loop).getPosition()]);
  reduces = false;
  for (auto [loop, size] : llvm::enumerate(loopSizes)) {
    if (!llvm::is_contained(rows, b.getAffineDimExpr(loop)))
      ordered.push_back(size);
    reduces |= !output.isFunctionOfDim(loop) && !size.is(1);
  }
  sizes = b.getMixed(ordered);

  auto note = [&](Value memref, unsigned own) {
    unsigned &known = depths.try_emplace(getRoot(memref), own).first->second;
    known = std::min({known, own, getSharedDepth(memref)});
  };
  for (OpOperand &operand : op->getOpOperands()) {
    if (op.isScalar(&operand))
      continue;
    ArrayRef<AffineExpr> subscripts =
        op.getMatchingIndexingMap(&operand).getResults();
    note(operand.get(), std::mismatch(rows.begin(), rows.end(),
                                      subscripts.begin(), subscripts.end())
                                .first -
                            rows.begin());
  }
  for (Operation *access : collect(op)) {
    if (!isa<rt::ReadOp, memref::LoadOp>(access))
      continue;
    Value memref = access->getOperand(0);
    ValueRange indices = access->getOperands().take_back(getRank(memref));
    auto first =
        indices.empty() ? nullptr : indices[0].getDefiningOp<linalg::IndexOp>();
    // Its other sizes need not be those of the loops.
    note(memref,
         first && depth && b.getAffineDimExpr(first.getDim()) == rows[0]);
  }
}

RowGroup::RowGroup(const RowNests &nests, Operation *seed) : nests(nests) {
  if (!join(seed))
    return;
  Operation *op = seed->getNextNode();
  for (size_t distance = 0;
       distance < policy::kMaxFusionDistance &&
       members.size() < policy::kMaxFusedNests && (join(op) || canPass(op));
       ++distance)
    op = op->getNextNode();
}

bool RowGroup::join(Operation *kernel) {
  if (!nests.contains(kernel))
    return false;
  const RowNest &nest = getNest(kernel);
  unsigned newDepth = std::min(depth, nest.depth);
  unsigned least = std::max(leastDepth, nest.reduces ? nest.depth : 0);
  // Within a tile, all nests have the same rows.
  bool sharesRows = members.empty() ||
                    kernel->getParentOp()->hasAttr(rt::RtDialect::kTileAttr);
  BufferAccesses accesses = getAccesses(kernel);
  for (auto [root, writes] : accesses) {
    if (writes && !isUnaliased(root, kernel))
      return false;
    const auto *use = uses.find(root);
    if (use == uses.end())
      continue;
    unsigned shared = std::min(use->second.depth, nest.depths.lookup(root));
    if (writes || use->second.isWritten)
      newDepth = std::min(newDepth, shared);
    sharesRows |= shared > 0;
  }
  if (!sharesRows || newDepth < std::max(least, 1u))
    return false;

  for (auto [root, writes] : accesses) {
    Use &use = uses.insert({root, {UINT_MAX, false}}).first->second;
    use = {std::min(use.depth, nest.depths.lookup(root)),
           use.isWritten || writes};
  }
  members.push_back(kernel);
  depth = newDepth;
  leastDepth = least;
  return true;
}

bool RowGroup::canPass(Operation *op) const {
  if (isView(op) || isQuery(op) || isa<memref::AllocOp>(op))
    return true;
  if (op->hasTrait<OpTrait::IsTerminator>() ||
      llvm::any_of(op->getResultTypes(), llvm::IsaPred<MemRefType>) ||
      !(isMemoryEffectFree(op) ||
        isa<rt::CheckOp, rt::CheckRangeOp, rt::ParallelOp, linalg::LinalgOp,
            memref::LoadOp>(op)))
    return false;
  return llvm::all_of(getAccesses(op), [&](std::pair<Value, bool> access) {
    auto [root, writes] = access;
    return writes ? !uses.contains(root) && isUnaliased(root, op)
                  : !uses.lookup(root).isWritten;
  });
}

} // namespace sgrad
