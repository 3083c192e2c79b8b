//===- HoistInvariants.cpp - Moves invariant work out of loops ------------===//
//
// Upstream's pass moves only what cannot fail, and would move a `linalg` op
// past the check of its sizes. This one moves the checks too, in their order.
//
//===----------------------------------------------------------------------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/LoopUtils.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_HOISTINVARIANTSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

static SmallVector<Operation *> findInvariants(scf::ForOp loop) {
  SmallVector<Operation *> invariants;
  DenseSet<Value> hoisted;
  bool isAfterVaryingCheck = false;
  for (Operation &op : loop.getBody()->without_terminator()) {
    llvm::SetVector<Value> inputs = getInputs(&op);
    bool isCheck = isa<rt::CheckOp, rt::CheckRangeOp>(op);
    bool isInvariant = llvm::all_of(inputs, [&](Value input) {
      return loop.isDefinedOutsideOfLoop(input) || hoisted.contains(input);
    });
    // An op may rely on a check that stays in the loop: its operands' sizes
    // could each have been compared with a size that changes.
    bool trustsSizes = !isCheck && !isa<tensor::DimOp>(op) &&
                       llvm::any_of(inputs, [](Value input) {
                         auto tensor = dyn_cast<TensorType>(input.getType());
                         return tensor && !tensor.hasStaticShape();
                       });
    if (isInvariant && (isCheck || isMemoryEffectFree(&op)) &&
        !(trustsSizes && isAfterVaryingCheck)) {
      invariants.push_back(&op);
      hoisted.insert_range(op.getResults());
      continue;
    }
    isAfterVaryingCheck |= isCheck;
    // A later failure must not come before what is printed here.
    if (op.walk([](Operation *nested) {
            return isa<rt::ExternalOp, rt::PrintOp, func::CallOp>(nested)
                       ? WalkResult::interrupt()
                       : WalkResult::advance();
          }).wasInterrupted())
      break;
  }
  return invariants;
}

/// Puts `loop` under the condition that it runs at all.
static void guard(scf::ForOp loop) {
  Emitter b(loop);
  Expr runs = buildRunsAtAll(b, loop);
  if (runs.is(true))
    return;
  auto branch = scf::IfOp::create(b, loop.getResultTypes(), b.materialize(runs),
                                  /*addThenBlock=*/true,
                                  /*addElseBlock=*/true);
  loop.replaceAllUsesWith(branch);
  b.setInsertionPointToEnd(branch.thenBlock());
  loop->moveBefore(scf::YieldOp::create(b, loop.getResults()));
  b.setInsertionPointToEnd(branch.elseBlock());
  scf::YieldOp::create(b, loop.getInitArgs());
}

namespace {
struct HoistInvariantsPass
    : impl::HoistInvariantsPassBase<HoistInvariantsPass> {
  void runOnOperation() override {
    SmallVector<scf::ForOp> loops = collect<scf::ForOp>(getOperation());
    if (loops.empty())
      return markAllAnalysesPreserved();
    for (scf::ForOp loop : loops) {
      if (loop->getParentOfType<linalg::LinalgOp>())
        continue;
      SmallVector<Operation *> invariants = findInvariants(loop);
      if (!llvm::all_of(invariants, [](Operation *op) {
            return isPure(op) && !op->getNumRegions();
          }))
        guard(loop);
      for (Operation *op : invariants)
        op->moveBefore(loop);
    }
  }
};
} // namespace

} // namespace sgrad
