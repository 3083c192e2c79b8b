//===- Prepare.cpp - Raises or refuses upstream ops -----------------------===//

#include "Prepare.h"
#include "Frontend/SparseLinalg/SparseLinalg.h"
#include "Lower/Halves.h"
#include "PassSupport.h"

#include "mlir/Dialect/MLProgram/IR/MLProgram.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_PREPAREPASS
#include "SparseGrad/Transforms/Passes.h.inc"

/// torch-mlir declares a seed, whether or not the model draws from it.
static void eraseUnusedGlobals(Operation *root) {
  for (ml_program::GlobalOp global : collect<ml_program::GlobalOp>(root))
    if (SymbolTable::symbolKnownUseEmpty(global, root))
      global.erase();
}

bool hasSparseValues(Operation *op) {
  auto isSparseType = [](Type type) { return isSparse(type); };
  return llvm::any_of(op->getOperandTypes(), isSparseType) ||
         llvm::any_of(op->getResultTypes(), isSparseType);
}

LogicalResult prepare(Operation *root, bool keepsForeignOps) {
  eraseUnusedGlobals(root);
  if (failed(verifySupported(root, keepsForeignOps)))
    return failure();
  dropDenseEncodings(root);
  llvm::for_each(collect(root), raiseSparseShapeOp);
  for (Operation *op : collect(root))
    if (failed(normalize(op)))
      return failure();
  for (Operation *op : collect(root))
    if (failed(raiseSparseIdiom(op)))
      return failure();
  lowerBlockLayouts(root);
  // These ops are about to become several, but must round only once.
  widenHalves(root, [](Operation *op) {
    return isSparseLinalg(op) || isDenseProduct(op);
  });
  llvm::for_each(collect(root), raiseDenseProduct);
  if (failed(lowerSparseLinalg(root)))
    return failure();
  // The casts that no `linalg` op has taken in.
  for (tensor::CastOp op : collect<tensor::CastOp>(root)) {
    Emitter b(op);
    if (isSparse(op.getSource()) || isSparse(op.getType()))
      replaceOp(op, buildConversion(b, op.getSource(), op.getType()));
  }
  return success();
}

namespace {
struct PreparePass : impl::PreparePassBase<PreparePass> {
  void runOnOperation() override {
    if (failed(prepare(getOperation(), /*keepsForeignOps=*/false)))
      signalPassFailure();
  }
};
} // namespace

} // namespace sgrad
