//===- Simplify.cpp - Folding, CSE and dead code --------------------------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/Ops/ActivationOps.h"
#include "SparseGrad/Dialect/Ops/RandomOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <deque>

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_SIMPLIFYPASS
#include "SparseGrad/Transforms/Passes.h.inc"

static LogicalResult resolveSize(tensor::DimOp op, PatternRewriter &rewriter) {
  std::optional<int64_t> dim = op.getConstantIndex();
  Operation *source = op.getSource().getDefiningOp();
  if (!dim || uint64_t(*dim) >= uint64_t(getRank(op.getSource())) ||
      !Emitter::passesSizesOn(source) ||
      !Emitter::findSizeSource(op.getSource(), *dim))
    return failure();
  Emitter b(op.getLoc(), rewriter);
  rewriter.replaceOp(op, b.materialize(b.getSize(op.getSource(), *dim)));
  return success();
}

static LogicalResult erasePassingCheck(rt::CheckOp op,
                                       PatternRewriter &rewriter) {
  if (!matchPattern(op.getCondition(), m_One()))
    return failure();
  rewriter.eraseOp(op);
  return success();
}

/// Where dropout follows a ReLU, its result tells the ReLU's gradient as much
/// as the ReLU's own, which then need not be stored.
static LogicalResult maskByDropout(ReluGradOp op, PatternRewriter &rewriter) {
  auto backward = op.getCotangent().getDefiningOp<DropoutOp>();
  OpOperand &relu = op->getOpOperand(1);
  if (!backward || !relu.get().getDefiningOp<ReluOp>())
    return failure();
  for (Operation *user : relu.get().getUsers()) {
    auto forward = dyn_cast<DropoutOp>(user);
    if (forward && forward != backward && forward.getP() == backward.getP() &&
        llvm::equal(forward->getOperands().drop_front(),
                    backward->getOperands().drop_front()) &&
        forward.getType() == relu.get().getType() &&
        forward->getBlock() == op->getBlock() && forward->isBeforeInBlock(op)) {
      rewriter.modifyOpInPlace(op, [&] { relu.set(forward); });
      return success();
    }
  }
  return failure();
}

/// Erases the checks of `block` that repeat one of `passed`, or each other.
static void eraseRepeatedChecks(Block &block,
                                llvm::DenseSet<ArrayRef<Value>> &passed) {
  std::deque<Values> keys;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    for (Region &region : op.getRegions())
      for (Block &nested : region)
        eraseRepeatedChecks(nested, passed);
    // The host holds the saved values meanwhile, and may hand back others.
    if (isa<rt::SuspendOp>(op))
      passed.clear();
    if (!isa<rt::CheckOp, rt::CheckRangeOp>(op))
      continue;
    // The other operands only go into the message.
    keys.emplace_back(
        op.getOperands().take_front(isa<rt::CheckOp>(op) ? 1 : 4));
    if (!passed.insert(keys.back()).second) {
      keys.pop_back();
      op.erase();
    }
  }
  for (const Values &key : keys)
    passed.erase(key);
}

namespace {
/// Folds in place of the greedy driver. Upstream folds `x == x` and `x ^ x` to
/// a constant even if its size is dynamic, and thereby loses that size.
struct FoldKeepingSizes : RewritePattern {
  explicit FoldKeepingSizes(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), /*benefit=*/100, context) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    Values results;
    SmallVector<Operation *> constants;
    if (failed(rewriter.tryFold(op, results, &constants)))
      return failure();
    if (llvm::any_of(constants, [](Operation *constant) {
          auto type = dyn_cast<ShapedType>(constant->getResult(0).getType());
          return type && !type.hasStaticShape();
        })) {
      for (Operation *constant : constants)
        rewriter.eraseOp(constant);
      return failure();
    }
    if (results.empty())
      rewriter.modifyOpInPlace(op, [] {});
    else
      rewriter.replaceOp(op, results);
    return success();
  }
};

struct SimplifyPass : impl::SimplifyPassBase<SimplifyPass> {
  using Base::Base;

  LogicalResult initialize(MLIRContext *context) override {
    RewritePatternSet set(context);
    if (controlFlow) {
      scf::ForOp::getCanonicalizationPatterns(set, context);
      scf::IfOp::getCanonicalizationPatterns(set, context);
    }
    // It gives a carried tensor the static size that it starts with.
    llvm::erase_if(set.getNativePatterns(), [](const auto &pattern) {
      return pattern->getDebugName().contains("ForOpTensorCastFolder");
    });
    set.add<FoldKeepingSizes>(context);
    set.add(resolveSize);
    set.add(erasePassingCheck);
    set.add(maskByDropout);
    patterns = std::move(set);
    return success();
  }

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    IRRewriter rewriter(function);
    // Ops that CSE merges can fold: the union of a pattern with itself.
    constexpr int kMaxRounds = 4;
    bool changed = true;
    for (int round = 0; changed && round < kMaxRounds; ++round) {
      (void)applyPatternsGreedily(function, patterns,
                                  GreedyRewriteConfig()
                                      .enableFolding(false)
                                      .setUseTopDownTraversal()
                                      .setRegionSimplificationLevel(
                                          GreedySimplifyRegionLevel::Disabled));
      DominanceInfo dominance(function);
      eliminateCommonSubExpressions(rewriter, dominance, function, &changed);
    }
    llvm::DenseSet<ArrayRef<Value>> passed;
    for (Block &block : function)
      eraseRepeatedChecks(block, passed);
    eraseDeadOps(function);
  }

  FrozenRewritePatternSet patterns;
};
} // namespace

} // namespace sgrad
