//===- EdgeValues.cpp - Which tensors have a row per edge -----------------===//

#include "EdgeValues.h"
#include "Formulas.h"
#include "PassSupport.h"
#include "Policy.h"

#include "SparseGrad/Dialect/Grouping.h"
#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/EdgeOps.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/IR/Remarks.h"

using namespace mlir;

namespace sgrad {

/// Whether computing `op` again costs no more than reading its result.
static bool isCheap(Operation *op) { return matchFill(op) || isRowGather(op); }

bool EdgeValues::isRecomputed(Value tensor) const {
  Operation *op = tensor.getDefiningOp();
  return op && (recomputed.contains(op) ||
                (op->getBlock() == &block && asFormula(op) && isCheap(op)));
}

bool givesRowPerEdge(Operation *op, const DenseSet<Value> &perEdge) {
  auto isPerEdge = [&](Value tensor) { return perEdge.contains(tensor); };
  if (linalg::GenericOp generic = asFormula(op))
    return isRowGather(op) ||
           llvm::any_of(generic.getDpsInputOperands(), [&](OpOperand *input) {
             return isPerEdge(input->get()) &&
                    generic.getMatchingIndexingMap(input).isFunctionOfDim(0);
           });
  if (auto product = dyn_cast<rt::GemmOp>(op))
    return !product.getTransposeLhs() && isPerEdge(product.getLhs());
  return (isReindexing(op) ||
          isa<rt::PolynomialOp, tensor::InsertSliceOp>(op)) &&
         llvm::any_of(op->getOperands(), isPerEdge);
}

EdgeValues::EdgeValues(Block &block) : block(block) {
  for (Operation &op : block)
    if (givesRowPerEdge(&op, perEdge))
      perEdge.insert(op.getResult(0));
  chooseScatters();
  chooseRecomputed();
  limitRecomputation();
}

/// Sorting costs more than one plain scatter. It pays if that spares storing
/// the updates, or if the indices are sorted anyway.
void EdgeValues::chooseScatters() {
  auto scatters = llvm::filter_to_vector(
      block.getOps<rt::ScatterOp>(),
      [](rt::ScatterOp op) { return op.getAxis() == 0; });
  DenseSet<Value> grouped;
  for (rt::ScatterOp op : scatters)
    if (perEdge.contains(op.getUpdates()) ||
        Grouping::isSorted(op.getIndices()))
      grouped.insert(op.getIndices());
  for (rt::ScatterOp op : scatters)
    if (grouped.contains(op.getIndices()))
      segmented.insert(op);
}

const char *EdgeValues::findObstacle(OpOperand &use) const {
  Operation *user = use.getOwner();
  if (isa<tensor::DimOp>(user) || isOpTriviallyDead(user))
    return nullptr;
  if (user->getBlock() != &block)
    return isa<rt::ReadOp>(user) ? "rows are gathered from it"
                                 : "a loop or a branch reads it";
  if (auto scatter = dyn_cast<rt::ScatterOp>(user))
    return isSegmented(user) && &use == &scatter.getUpdatesMutable()
               ? nullptr
               : "it is scattered along another dimension";
  if (isReindexing(user) && recomputed.contains(user))
    return nullptr;
  if (isReindexing(user))
    return reasons.lookup_or(user, "a reshape of it is stored");
  if (isa<rt::GemmOp, rt::EdgesOp>(user))
    return "it goes into a matrix product";
  if (user->hasTrait<OpTrait::IsTerminator>() ||
      isa<rt::PushOp, rt::SuspendOp>(user))
    return "it is a result, or is saved for the backward pass of a loop";
  auto generic = dyn_cast<linalg::GenericOp>(user);
  if (!generic || !generic.isDpsInput(&use))
    return "a hand-tuned kernel or a stored concatenation reads it";
  // Reading a small tensor many times is cheaper than computing it many times.
  AffineMap map = generic.getMatchingIndexingMap(&use);
  SmallVector<int64_t> ranges = generic.getStaticLoopRanges();
  for (auto [loop, size] : llvm::enumerate(ranges))
    if (size != 1 && !map.isFunctionOfDim(loop))
      return "it is broadcast";
  return map.isProjectedPermutation(/*allowZeroInResults=*/true)
             ? nullptr
             : "it is read through a window";
}

bool EdgeValues::isCandidate(Operation *op) const {
  // What comes from edge features alone shows itself only by its readers.
  auto isOnEdges = [&](Operation *user) {
    return isSegmented(user) || recomputed.contains(user) ||
           isa<tensor::DimOp>(user) ||
           llvm::any_of(user->getOperands(), [&](Value operand) {
             return perEdge.contains(operand);
           });
  };
  return (asFormula(op) || isReindexing(op)) &&
         (perEdge.contains(op->getResult(0)) ||
          llvm::all_of(op->getUsers(), isOnEdges));
}

void EdgeValues::chooseRecomputed() {
  for (Operation &op : llvm::reverse(block)) {
    if (!isCandidate(&op))
      continue;
    const char *obstacle = nullptr;
    for (OpOperand &use : op.getUses())
      obstacle = obstacle ? obstacle : findObstacle(use);
    if (obstacle)
      reasons[&op] = obstacle;
    else
      recomputed.insert(&op);
  }
}

void EdgeValues::limitRecomputation() {
  DenseMap<Operation *, SmallPtrSet<Operation *, 4>> evaluated;
  for (Operation &op : block) {
    if (!recomputed.contains(&op))
      continue;
    SmallPtrSet<Operation *, 4> ops{&op};
    for (Value operand : op.getOperands())
      ops.insert_range(evaluated.lookup(operand.getDefiningOp()));
    if (ops.size() <= policy::kMaxRecomputedOps || !asFormula(&op)) {
      evaluated[&op] = std::move(ops);
      continue;
    }
    recomputed.erase(&op);
    reasons[&op] = "too many ops lead to it";
  }
}

/// Whether `op` is the gather that `move-to-nodes` keeps for very few edges.
static bool isFewRows(Operation *op) {
  return isRowGather(op) && isa<scf::IfOp>(op->getParentOp()) &&
         llvm::all_of(op->getUsers(), llvm::IsaPred<scf::YieldOp>);
}

void EdgeValues::emitRemarks() const {
  for (Operation &op : block) {
    if (op.getNumResults() != 1 || !perEdge.contains(op.getResult(0)) ||
        recomputed.contains(&op) || isReindexing(&op) || isFewRows(&op))
      continue;
    if (auto stream = remark::missed(
            op.getLoc(), remark::RemarkOpts::name("Stored").category("edges")))
      stream << describeOrigin(&op) + " stores a row for each edge, because " +
                    reasons.lookup_or(
                        &op,
                        "it is narrow, or all its rows are needed at once");
  }
}

} // namespace sgrad
