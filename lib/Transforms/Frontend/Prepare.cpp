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

LogicalResult prepare(Operation *root) {
  eraseUnusedGlobals(root);
  if (failed(verifySupported(root)))
    return failure();
  dropDenseEncodings(root);
  for (Operation *op : collect(root))
    if (failed(normalize(op)))
      return failure();
  for (Operation *op : collect(root))
    if (failed(raiseSparseIdiom(op)))
      return failure();
  lowerBlockLayouts(root);
  // A sparse `linalg` op is about to become several, but must round only once.
  widenHalves(root, [](Operation *op) {
    return isa<linalg::LinalgOp>(op) &&
           llvm::any_of(op->getOperandTypes(),
                        [](Type type) { return isSparse(type); });
  });
  lowerSparseLinalg(root);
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
    if (failed(prepare(getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace sgrad
