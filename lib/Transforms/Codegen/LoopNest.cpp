//===- LoopNest.cpp - The loops of a linalg op ----------------------------===//

#include "LoopNest.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/LinalgUtils.h"

using namespace mlir;

namespace sgrad {

Sizes LoopNest::getSizes(ArrayRef<Loop> loops) {
  Sizes sizes;
  for (const Loop &loop : loops)
    sizes.push_back(loop.size);
  return sizes;
}

// A merged loop's index runs over the product, and the others stay at zero.
Sizes LoopNest::getIndices(Exprs outer, Exprs inner) const {
  Sizes indices(op.getNumLoops(), 0);
  for (auto [loop, index] : llvm::zip(parallel, outer))
    indices[loop.dim] = index;
  for (auto [loop, index] : llvm::zip(reduced, inner))
    indices[loop.dim] = index;
  return indices;
}

bool LoopNest::isAccessed(OpOperand *operand) const {
  return !op.isScalar(operand) &&
         (op.isDpsInit(operand) ||
          (llvm::is_contained(op.getOpOperandsMatchingBBargs(), operand) &&
           op.payloadUsesValueFromOperand(operand)));
}

bool LoopNest::isOneRun(OpOperand *operand, unsigned outer,
                        unsigned inner) const {
  AffineMap map = op.getMatchingIndexingMap(operand);
  if (!isAccessed(operand) ||
      (!map.isFunctionOfDim(outer) && !map.isFunctionOfDim(inner)))
    return true;
  SmallVector<AffineExpr> subscripts;
  for (auto [subscript, size] :
       llvm::zip_equal(map.getResults(), op.getShape(operand)))
    if (size != 1)
      subscripts.push_back(subscript);
  auto position =
      llvm::find(subscripts, getAffineDimExpr(outer, op.getContext()));
  return cast<MemRefType>(operand->get().getType()).getLayout().isIdentity() &&
         llvm::count_if(subscripts,
                        [&](AffineExpr subscript) {
                          return subscript.isFunctionOfDim(outer) ||
                                 subscript.isFunctionOfDim(inner);
                        }) == 2 &&
         position < subscripts.end() - 1 &&
         position[1] == getAffineDimExpr(inner, op.getContext());
}

bool LoopNest::canMerge(unsigned outer, unsigned inner) const {
  for (linalg::IndexOp index : collect<linalg::IndexOp>(op))
    if (index.getDim() == outer || index.getDim() == inner)
      return false;
  return llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
    return isOneRun(&operand, outer, inner);
  });
}

/// A loop is parallel if its index alone picks a dimension of every output;
/// what the op declares is not trusted, since a race would give a wrong number.
LoopNest::LoopNest(Emitter &b, linalg::LinalgOp op) : op(op) {
  Sizes sizes = getLoopSizes(b, op);
  SmallVector<AffineMap> outputs;
  for (OpOperand &output : op.getDpsInitsMutable())
    outputs.push_back(op.getMatchingIndexingMap(&output));
  auto isParallel = [&](unsigned dim) {
    return llvm::all_of(outputs, [&](AffineMap map) {
      return map.getResultPosition(b.getAffineDimExpr(dim)).has_value();
    });
  };
  auto append = [&](SmallVector<Loop> &loops, unsigned dim) {
    if (sizes[dim].is(1))
      return;
    if (!loops.empty() && canMerge(loops.back().dim, dim))
      loops.back() = {loops.back().first, dim, loops.back().size * sizes[dim]};
    else
      loops.push_back({dim, dim, sizes[dim]});
  };

  llvm::SetVector<unsigned> order;
  for (AffineExpr subscript : outputs.back().getResults())
    if (auto loop = dyn_cast<AffineDimExpr>(subscript);
        loop && isParallel(loop.getPosition()))
      order.insert(loop.getPosition());
  for (unsigned dim : order)
    append(parallel, dim);
  for (unsigned dim : llvm::seq(op.getNumLoops()))
    if (!order.contains(dim))
      append(reduced, dim);

  // An output can live in a register only if the parallel loops alone choose
  // its element. Any other subscript makes the op irregular.
  for (auto [map, output] : llvm::zip_equal(outputs, op.getDpsInitsMutable())) {
    isIrregular |= !map.isProjectedPermutation(/*allowZeroInResults=*/true);
    for (auto [subscript, size] :
         llvm::zip_equal(map.getResults(), op.getShape(&output))) {
      auto loop = dyn_cast<AffineDimExpr>(subscript);
      isIrregular |= size != 1 && !(loop && order.contains(loop.getPosition()));
    }
  }
}

} // namespace sgrad
