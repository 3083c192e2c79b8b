//===- Decompose.cpp - Rewrites ops as kernels and linalg.generic ---------===//

#include "Frontend/UpstreamOps.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Decomposer.h"
#include "SparseGrad/Dialect/Ops/ProductOps.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_DECOMPOSEPASS
#include "SparseGrad/Transforms/Passes.h.inc"

/// Dense products go to the `gemm` kernel.
static void raiseDenseProduct(Operation *op) {
  auto isPlain = [&](auto product) {
    return product && !product.hasUserDefinedMaps() &&
           getElementType(op->getResult(0)).isFloat() &&
           llvm::all_equal(llvm::map_range(op->getOperands(), getElementType));
  };
  if (!isPlain(dyn_cast<linalg::MatmulOp>(op)) &&
      !isPlain(dyn_cast<linalg::BatchMatmulOp>(op)))
    return;
  Emitter b(op);
  Value result = b.infer<MatmulOp>(op->getOperands().take_front(2));
  if (matchUniformConstant(op->getOperand(2)) != 0.0)
    result = b.map({op->getOperand(2), result},
                   [](Exprs in) { return in[0] + in[1]; });
  replaceOp(op, b.cast(result, op->getResult(0).getType()));
}

namespace {
struct DecomposePass : impl::DecomposePassBase<DecomposePass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    for (Operation *op : collect(function))
      raiseDenseProduct(op);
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
