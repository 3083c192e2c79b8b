//===- FuseElementwise.cpp - Fuses linalg.generic ops ---------------------===//
//
// Upstream decides whether a fusion is legal, and performs it. Its own policy
// stops at a producer with two uses, which leaves y * y and Adam's update
// apart.
//
//===----------------------------------------------------------------------===//

#include "Formulas.h"
#include "Lower/Halves.h"
#include "PassSupport.h"
#include "Policy.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"

using namespace mlir;
using linalg::GenericOp;

namespace sgrad {

#define GEN_PASS_DEF_FUSEELEMENTWISEPASS
#include "SparseGrad/Transforms/Passes.h.inc"

/// A fill, a broadcast, a transpose or a widening: reading through it costs
/// nothing.
static bool isFree(GenericOp op) {
  return op.getNumResults() == 1 && (llvm::hasSingleElement(*op.getBody()) ||
                                     matchWidened(op.getResult(0)));
}

/// Gives each output that the body overwrites a destination of its own.
static void detachOutputs(GenericOp op) {
  Emitter b(op);
  for (OpOperand &output : op.getDpsInitsMutable()) {
    Value init = output.get();
    if (op.payloadUsesValueFromOperand(&output) ||
        init.getDefiningOp<tensor::EmptyOp>() ||
        !op.getMatchingIndexingMap(&output).isPermutation())
      continue;
    output.set(b.cast(b.empty(b.getSizes(init), getElementType(init)),
                      init.getType()));
  }
}

static GenericOp tidy(RewriterBase &rewriter, GenericOp op) {
  rewriter.setInsertionPoint(op);
  return linalg::deduplicateOperandsAndRemoveDeadResults(rewriter, op,
                                                         /*removeOutputs=*/true)
      .value_or(op);
}

static bool shouldFuse(GenericOp producer, GenericOp consumer, OpOperand *use) {
  if (!linalg::areElementwiseOpsFusable(use))
    return false;
  bool computesOnce = consumer.getMatchingIndexingMap(use).isPermutation();
  bool keepsResults =
      !linalg::getPreservedProducerResults(producer, consumer, use).empty();
  if (keepsResults && (!computesOnce || consumer.getNumReductionLoops() > 0))
    return false;
  if (isFree(producer))
    return true;

  Block *block = consumer->getBlock();
  return computesOnce && producer->getBlock() == block &&
         producer.getBody()->getOperations().size() +
                 consumer.getBody()->getOperations().size() <=
             policy::kMaxFusedBodyOps &&
         producer->getNumOperands() + consumer->getNumOperands() <=
             policy::kMaxFusedOperands &&
         llvm::all_of(producer->getUses(), [&](OpOperand &other) {
           return &other == use ||
                  consumer->isBeforeInBlock(
                      block->findAncestorOpInBlock(*other.getOwner()));
         });
}

/// Returns the fused op, or null if no producer of `consumer` should be fused.
static GenericOp fuseOneProducer(RewriterBase &rewriter, GenericOp consumer) {
  for (OpOperand *use : consumer.getDpsInputOperands()) {
    auto original = use->get().getDefiningOp<GenericOp>();
    if (!original)
      continue;
    // Each consumer of a free op fuses its own copy.
    rewriter.setInsertionPoint(consumer);
    GenericOp producer = original;
    if (isFree(original) && !original->hasOneUse()) {
      producer = cast<GenericOp>(rewriter.clone(*original));
      use->set(producer.getResult(0));
    }
    FailureOr<linalg::ElementwiseOpFusionResult> fused = failure();
    if (shouldFuse(producer, consumer, use))
      fused = linalg::fuseElementwiseOps(rewriter, use);
    if (failed(fused)) {
      if (producer != original)
        rewriter.replaceOp(producer, original);
      continue;
    }
    // The heavier op names the kernel in errors and profiles.
    if (producer.getBody()->getOperations().size() >
        consumer.getBody()->getOperations().size())
      fused->fusedOp->setLoc(producer.getLoc());
    for (auto [from, to] : fused->replacements)
      rewriter.replaceAllUsesWith(from, to);
    rewriter.eraseOp(consumer);
    rewriter.eraseOp(producer);
    return tidy(rewriter, cast<GenericOp>(fused->fusedOp));
  }
  return nullptr;
}

namespace {
struct FuseElementwisePass
    : impl::FuseElementwisePassBase<FuseElementwisePass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    // Sizes that are known to differ would meet in one op, which is invalid.
    if (llvm::any_of(collect<rt::CheckOp>(function), [](rt::CheckOp check) {
          return matchPattern(check.getCondition(), m_Zero());
        }))
      return;

    llvm::for_each(collect<GenericOp>(function), dropUnitReduction);
    // A fusion erases only the op in hand and earlier ones.
    IRRewriter rewriter(function);
    for (GenericOp op : collect<GenericOp>(function)) {
      detachOutputs(op);
      op = tidy(rewriter, op);
      while (GenericOp fused = fuseOneProducer(rewriter, op))
        op = fused;
      // Two transposes fuse into a copy.
      eraseIfCopy(op);
    }
    eraseDeadOps(function);
  }
};
} // namespace

} // namespace sgrad
