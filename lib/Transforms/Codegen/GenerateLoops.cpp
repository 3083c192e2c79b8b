//===- GenerateLoops.cpp - Turns linalg ops into tasks --------------------===//
//
// Each `linalg` op on buffers becomes loops in an `sgrad_rt.parallel`, in three
// steps. `LoopNest` finds its loops, a `Schedule` says how they run on the
// target, and a `NestEmitter` builds them with that target's `TaskBuilder`.
//
//===----------------------------------------------------------------------===//

#include "GenerateLoops.h"
#include "PassSupport.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_GENERATELOOPSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

SmallVector<linalg::LinalgOp> collectNests(Operation *root, bool withFills) {
  return llvm::filter_to_vector(
      collect<linalg::LinalgOp>(root),
      [&](Operation *op) { return withFills || !matchFill(op); });
}

namespace {
struct GenerateLoopsPass : impl::GenerateLoopsPassBase<GenerateLoopsPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    if (cuda)
      registry.insert<vector::VectorDialect>();
  }

  void runOnOperation() override {
    (cuda ? generateGpuLoops : generateCpuLoops)(getOperation(), fusesRows);
    eraseDeadOps(getOperation());
  }
};
} // namespace

} // namespace sgrad
