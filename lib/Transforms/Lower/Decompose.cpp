//===- Decompose.cpp - Rewrites ops as kernels and linalg.generic ---------===//

#include "Frontend/UpstreamOps.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Decomposer.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_DECOMPOSEPASS
#include "SparseGrad/Transforms/Passes.h.inc"

namespace {
struct DecomposePass : impl::DecomposePassBase<DecomposePass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    // Last op first: by its turn, all that is asked of an op's results is
    // known, and an op of which only sizes are asked is not built at all.
    SmallVector<DecomposableOpInterface> pending =
        collect<DecomposableOpInterface>(function);
    while (!pending.empty())
      if (failed(Decomposer::run(pending.pop_back_val(), /*forAutodiff=*/false,
                                 &pending)))
        return signalPassFailure();
    convertUpstreamOps(function);
  }
};
} // namespace

} // namespace sgrad
