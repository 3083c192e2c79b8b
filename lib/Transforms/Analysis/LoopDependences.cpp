//===- LoopDependences.cpp - What varies in a linalg body -----------------===//

#include "LoopDependences.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace sgrad {

LoopDependences::LoopDependences(linalg::LinalgOp op) {
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    Mask &mask = masks[op.getMatchingBlockArgument(operand)] = kLoaded;
    AffineMap map = op.getMatchingIndexingMap(operand);
    for (unsigned loop : llvm::seq(op.getNumLoops()))
      mask |= map.isFunctionOfDim(loop) ? getBit(loop) : 0;
  }
  for (Operation &nested : *op.getBlock())
    visit(&nested);
}

LoopDependences::Mask LoopDependences::get(ValueRange values) const {
  Mask mask = 0;
  for (Value value : values)
    mask |= masks.lookup(value);
  return mask;
}

LoopDependences::Mask LoopDependences::visit(Operation *op) {
  Mask mask = get(op->getOperands());
  if (auto index = dyn_cast<linalg::IndexOp>(op))
    mask = getBit(index.getDim());
  else if (isa<rt::ReadOp, memref::LoadOp>(op))
    mask |= kLoaded;
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    masks[loop.getInductionVar()] = get({loop.getLowerBound(), loop.getStep()});
    // What is carried may come to depend on anything.
    for (Value carried : loop.getRegionIterArgs())
      masks[carried] = ~Mask(0);
  }
  for (Region &region : op->getRegions())
    for (Operation &nested : region.getOps())
      mask |= visit(&nested);
  for (Value result : op->getResults())
    masks[result] = mask;
  return mask;
}

} // namespace sgrad
