//===- OutlineKernels.cpp - Loop nests as functions -----------------------===//

#include "Outlining.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_OUTLINEKERNELSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

namespace {
struct OutlineKernelsPass : impl::OutlineKernelsPassBase<OutlineKernelsPass> {
  void runOnOperation() override {
    OutlinedFunctions kernels(getOperation(), "kernel",
                              rt::RtDialect::kKernelAttr);
    for (rt::ParallelOp op : collect<rt::ParallelOp>(getOperation())) {
      Emitter b(op);
      Region &body = op.getRegion();
      auto end = OpBuilder::atBlockEnd(&body.front());
      func::ReturnOp::create(end, op.getLoc());
      auto [kernel, captures] = kernels.outline(body, op.getLoc());
      rt::LaunchOp::create(b, kernel.getName(), op.getTasks(), op.getWork(),
                           captures);
      op.erase();
    }
    eraseDeadOps(getOperation());
  }
};
} // namespace

} // namespace sgrad
