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

/// A fill, a broadcast, a transpose, a widening, or one step on single numbers:
/// reading through it costs nothing.
static bool isFree(GenericOp op) {
  return op.getNumResults() == 1 &&
         (llvm::hasSingleElement(*op.getBody()) ||
          matchWidened(op.getResult(0)) ||
          (op.getNumLoops() == 0 && policy::estimateArithmetic(op) == 1));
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

/// Upstream spares a producer's result only if the producer's loops, as they
/// are numbered, cover those of a reduction that its output does not.
static void moveUnitLoopsLast(RewriterBase &rewriter, GenericOp op) {
  SmallVector<int64_t> ranges = op.getStaticLoopRanges();
  auto order = llvm::to_vector(llvm::seq(op.getNumLoops()));
  std::stable_partition(order.begin(), order.end(),
                        [&](unsigned loop) { return ranges[loop] != 1; });
  if (op.getNumReductionLoops() && !llvm::is_sorted(order))
    (void)linalg::interchangeGenericOp(rewriter, op, order);
}

static GenericOp tidy(RewriterBase &rewriter, GenericOp op) {
  rewriter.setInsertionPoint(op);
  return linalg::deduplicateOperandsAndRemoveDeadResults(rewriter, op,
                                                         /*removeOutputs=*/true)
      .value_or(op);
}

/// Whether `op` reads each element of `input` once. A reduction that keeps its
/// dimensions has loops of one iteration.
static bool readsOnce(GenericOp op, OpOperand *input) {
  AffineMap map = op.getMatchingIndexingMap(input);
  return map.isProjectedPermutation() &&
         llvm::all_of(
             llvm::enumerate(op.getStaticLoopRanges()), [&](auto loop) {
               return loop.value() == 1 || map.isFunctionOfDim(loop.index());
             });
}

static bool shouldFuse(GenericOp producer, GenericOp consumer, OpOperand *use,
                       bool mayKeepResults) {
  if (!linalg::areElementwiseOpsFusable(use))
    return false;
  bool computesOnce = readsOnce(consumer, use);
  bool keepsResults =
      !linalg::getPreservedProducerResults(producer, consumer, use).empty();
  if (keepsResults && (!mayKeepResults || consumer.getNumReductionLoops() > 0 ||
                       !consumer.getMatchingIndexingMap(use).isPermutation()))
    return false;
  if (isFree(producer))
    return true;
  // A function vectorises better across short rows than along one, so it joins
  // a reduction only if it has found no other place.
  if (!mayKeepResults && consumer.getNumReductionLoops() > 0 &&
      policy::estimateArithmetic(producer) >= policy::kFunctionCost)
    return false;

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
static GenericOp fuseOneProducer(RewriterBase &rewriter, GenericOp consumer,
                                 bool mayKeepResults) {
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
    if (shouldFuse(producer, consumer, use, mayKeepResults))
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
    // Fusions that spare a tensor go first. Once `square(d)` is a second result
    // of the op that gives `d`, its sum can no longer take it in.
    for (bool mayKeepResults : {false, true})
      for (GenericOp op : collect<GenericOp>(function)) {
        detachOutputs(op);
        moveUnitLoopsLast(rewriter, op);
        op = tidy(rewriter, op);
        while (GenericOp fused = fuseOneProducer(rewriter, op, mayKeepResults))
          op = fused;
        // Two transposes fuse into a copy.
        eraseIfCopy(op);
      }
    eraseDeadOps(function);
  }
};
} // namespace

} // namespace sgrad
