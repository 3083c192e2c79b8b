//===- SparseLinalg.cpp - linalg ops on sparse tensors --------------------===//
//
// Such an op means what it means on dense tensors, except that an entry which
// is not stored annihilates a product. This file decides whether visiting
// stored entries is enough for that, and SparseNest.cpp visits them. It all
// happens before differentiation, so the gradient is that of the sparse form.
//
//===----------------------------------------------------------------------===//

#include "SparseLinalg.h"
#include "Frontend/Preconditions.h"
#include "Frontend/Prepare.h"
#include "PassSupport.h"
#include "SparseNest.h"

#include "SparseGrad/Dialect/Ops/ProductOps.h"
#include "SparseGrad/Dialect/Ops/ShapeOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"

using namespace mlir;

namespace sgrad {

/// As an `sgrad` op, a product of a sparse and a dense matrix takes part in the
/// rewrites of masks and transposes. Null for any other.
static Value raiseMatmul(Emitter &b, linalg::MatmulOp op) {
  Values operands = op->getOperands();
  auto isPlain = [&](Value operand) {
    return getSparseRank(operand.getType()) != 1 &&
           getElementType(operand).isFloat() &&
           getElementType(operand) == getElementType(operands[2]);
  };
  if (isSparse(operands[0]) == isSparse(operands[1]) || isSparse(operands[2]) ||
      op.hasUserDefinedMaps() || !llvm::all_of(operands, isPlain))
    return {};
  return AddmmOp::create(b, op.getType(0), operands[2], operands[0],
                         operands[1], /*alpha=*/1.0,
                         /*beta=*/isKnownZero(operands[2]) ? 0.0 : 1.0);
}

/// Whether the entries of `operand` say which iterations read them.
static bool hasIterableEntries(linalg::LinalgOp op, OpOperand *operand) {
  ArrayRef<AffineExpr> subscripts =
      op.getMatchingIndexingMap(operand).getResults().take_front(
          getSparseRank(operand->get().getType()));
  bool hasLoop = false;
  for (AffineExpr subscript : subscripts) {
    auto factors = getCoefficients(subscript, op.getNumLoops());
    if (!factors)
      return false;
    hasLoop |= llvm::any_of(*factors, [](int64_t factor) { return factor; });
  }
  return hasLoop;
}

static void remarkOnDenseWork(Operation *op, const Twine &reason) {
  emitRemark(op->getLoc()) << describeOrigin(op)
                           << " works on a dense copy of a sparse tensor, "
                           << "because " << reason;
}

/// Why `nest` cannot skip an iteration whose term is zero, or null.
static const char *findObstacle(const SparseNest &nest) {
  linalg::LinalgOp op = nest.op;
  auto isWrittenOnce = [&](OpOperand &init) {
    return getUnusedLoops(op.getMatchingIndexingMap(&init)).empty();
  };
  if (!hasPlainSubscripts(op, nest.getInit()))
    return "a subscript of its result is not a loop of its own";
  if (nest.sparse.size() > kMaxSparseOperands)
    return "it has too many sparse operands";
  if (nest.fold)
    return nullptr;
  if (!nest.accumulation)
    return llvm::all_of(op.getDpsInitsMutable(), isWrittenOnce)
               ? nullptr
               : "its reduction is no sum, product, maximum or minimum";
  if (nest.accumulation->combiner == Combiner::Sum)
    return nullptr;
  Operation *step =
      op.getBlock()->getTerminator()->getOperand(nest.index).getDefiningOp();
  if (!isa<arith::MulFOp, arith::MaximumFOp, arith::MinimumFOp>(step))
    return "its extremum is no 'arith.maximumf' or 'arith.minimumf'";
  return isSparse(nest.getInit()->get())
             ? "only a sum can reduce into a sparse result"
             : nullptr;
}

/// Nothing if result `index` of `op` takes dense work.
static std::optional<SparseNest> analyse(linalg::LinalgOp op, unsigned index,
                                         Value presence) {
  SparseNest nest{op, index, Accumulation::match(op, index), {}, {}, presence};
  nest.fold = nest.getTerm().getDefiningOp<sparse_tensor::ReduceOp>();
  OpOperand *init = nest.getInit();
  // Without a reduction, only a sum leaves an element as it is.
  if (nest.accumulation && nest.accumulation->combiner != Combiner::Sum &&
      getUnusedLoops(op.getMatchingIndexingMap(init)).empty())
    nest.accumulation.reset();

  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    if (!isSparse(operand->get()) || !nest.reads(operand) ||
        (nest.isReduction() && op.isDpsInit(operand)))
      continue;
    if (hasIterableEntries(op, operand))
      nest.sparse.push_back(operand);
    else
      remarkOnDenseWork(op, "its subscripts are constant or not linear");
  }
  if (const char *obstacle = findObstacle(nest)) {
    remarkOnDenseWork(op, obstacle);
    return std::nullopt;
  }
  Values stored =
      llvm::map_to_vector(nest.sparse, [&](OpOperand *operand) -> Value {
        return op.getMatchingBlockArgument(operand);
      });
  nest.clauses = findNonZeros(
      op, presence ? presence : nest.getTerm(), stored,
      nest.accumulation ? op.getMatchingBlockArgument(init) : Value());
  // A dense copy could not tell which elements get a value.
  if (presence && op.getNumLoops() && (nest.fold || isSparse(init->get())))
    return nest;
  // A product or an extremum of nothing but zeros is not its initial value.
  if (llvm::is_contained(nest.clauses, 0u) ||
      (nest.clauses.empty() && nest.accumulation && nest.accumulation->term))
    return std::nullopt;
  return nest;
}

static Values buildOnDenseCopies(Emitter &b, linalg::LinalgOp op) {
  Values operands = op->getOperands();
  for (auto [operand, use] : llvm::zip_equal(operands, op->getOpOperands())) {
    if (!isSparse(operand))
      continue;
    auto type = cast<RankedTensorType>(operand.getType());
    operand = ToDenseOp::create(b, type.dropEncoding(), operand);
  }
  Operation *copy = clone(
      b, op, ValueRange(operands).take_back(op->getNumResults()).getTypes(),
      operands);
  Values results;
  for (auto [dense, type] :
       llvm::zip_equal(copy->getResults(), op->getResultTypes()))
    results.push_back(storeAll(b, dense, type));
  return results;
}

/// torch-mlir gives every op a dense result, and casts that to a sparse type.
static void buildCastResults(Emitter &b, const SparseNest &nest) {
  Value result = nest.op->getResult(nest.index);
  if (isSparse(result) || nest.fold ||
      (nest.accumulation &&
       (nest.accumulation->term || !isKnownZero(nest.getInit()->get()))))
    return;
  for (Operation *user : llvm::make_early_inc_range(result.getUsers())) {
    auto castOp = dyn_cast<tensor::CastOp>(user);
    if (castOp && isSparse(castOp.getType()) &&
        castOp.getType().getShape() ==
            cast<ShapedType>(result.getType()).getShape())
      replaceOp(user, nest.build(b, cast<RankedTensorType>(castOp.getType())));
  }
}

static bool hasSemiringOps(Operation *op) {
  return llvm::any_of(collect(op), isSemiringOp);
}

static LogicalResult lower(linalg::LinalgOp op) {
  Values presences(op->getNumResults());
  if (hasSemiringOps(op)) {
    FailureOr<Values> expanded = expandSemirings(cast<linalg::GenericOp>(*op));
    if (failed(expanded))
      return failure();
    presences = *expanded;
  }
  Emitter b(op);
  if (auto matmul = dyn_cast<linalg::MatmulOp>(*op)) {
    if (Value product = raiseMatmul(b, matmul)) {
      replaceOp(op, product);
      return success();
    }
  }
  SmallVector<SparseNest, 1> nests;
  for (auto [index, presence] : llvm::enumerate(presences)) {
    std::optional<SparseNest> nest = analyse(op, index, presence);
    if (!nest)
      break;
    nests.push_back(*nest);
  }
  if (nests.empty() || nests.size() < op->getNumResults()) {
    if (hasSemiringOps(op))
      return emitError(op.getLoc())
             << "an op with a 'sparse_tensor.reduce' needs a loop, and no "
                "result "
                "that takes dense work; give that result an op of its own";
    replaceOp(op, buildOnDenseCopies(b, op));
    return success();
  }

  checkPreconditions(op);
  for (auto [nest, result] : llvm::zip_equal(nests, op->getResults())) {
    // Whoever only asks for a size must not cause the dense result.
    result.replaceUsesWithIf(nest.getInit()->get(), [](OpOperand &use) {
      return isa<tensor::DimOp>(use.getOwner());
    });
    buildCastResults(b, nest);
    if (!result.use_empty())
      result.replaceAllUsesWith(
          nest.build(b, cast<RankedTensorType>(result.getType())));
  }
  op.erase();
  return success();
}

bool isSparseLinalg(Operation *op) {
  return isa<linalg::LinalgOp>(op) &&
         (hasSparseValues(op) || hasSemiringOps(op));
}

LogicalResult lowerSparseLinalg(Operation *root) {
  for (linalg::LinalgOp op : collect<linalg::LinalgOp>(root))
    if (isSparseLinalg(op) && failed(lower(op)))
      return failure();
  return success();
}

} // namespace sgrad
