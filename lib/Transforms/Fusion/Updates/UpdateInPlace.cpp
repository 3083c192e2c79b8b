//===- UpdateInPlace.cpp - Updates that cost only what they change --------===//
//
// Ops and derivative rules state an update as a sum with a tensor that is zero
// almost everywhere, which is simple to differentiate to any order. This pass
// runs afterwards, and leaves ops that bufferization can run in place.
//
//===----------------------------------------------------------------------===//

#include "Lower/Halves.h"
#include "PassSupport.h"
#include "Policy.h"
#include "Updates.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_UPDATEINPLACEPASS
#include "SparseGrad/Transforms/Passes.h.inc"

bool isLongLived(Value tensor) {
  for (int step = 0; step < policy::kLongUpdateChain; ++step) {
    Operation *op = tensor.getDefiningOp();
    if (!op)
      return isWritableArgument(tensor) ||
             !isa<func::FuncOp>(tensor.getParentBlock()->getParentOp());
    if (isa<tensor::InsertOp, tensor::InsertSliceOp>(op))
      tensor = op->getOperand(1);
    else if (isa<rt::OverwriteOp, rt::ViewOp, tensor::CastOp,
                 tensor::ExtractSliceOp>(op))
      tensor = op->getOperand(0);
    else if (Value narrow = matchWidened(tensor))
      tensor = narrow;
    else
      return isa<scf::ForOp, scf::IfOp, scf::WhileOp>(op);
  }
  return true;
}

bool hasOneReader(Value tensor) {
  return llvm::hasSingleElement(
      llvm::make_filter_range(tensor.getUsers(), [](Operation *user) {
        return !isa<tensor::DimOp>(user);
      }));
}

namespace {
struct UpdateInPlacePass : impl::UpdateInPlacePassBase<UpdateInPlacePass> {
  void runOnOperation() override {
    bool changed = updatePieces(getOperation());
    changed |= updateRows(getOperation());
    if (!changed)
      return;
    OpPassManager cleanUp(func::FuncOp::getOperationName());
    cleanUp.addPass(createSimplifyPass());
    if (failed(runPipeline(cleanUp, getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace sgrad
