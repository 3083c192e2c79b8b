//===- TileGroups.cpp - Edge programs around matrix products --------------===//

#include "TileGroups.h"
#include "Clusters.h"
#include "Edges/Rows.h"
#include "EdgesBuilder.h"
#include "Formulas.h"
#include "Lower/Halves.h"
#include "PassSupport.h"
#include "Policy.h"
#include "RowSources.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/IR/Remarks.h"

using namespace mlir;

namespace sgrad {
namespace {

class TileGroups {
public:
  TileGroups(Block &block, const EqualSizes &sizes)
      : clusters(block, sizes), sizes(sizes) {
    // The clusters have found which of these hold where.
    for (Operation &op : block)
      this->sizes.learnFrom(&op);
  }
  ~TileGroups() {
    for (Operation *op : removed)
      op->erase();
  }

  /// The last cluster goes first, so each knows what the later ones read.
  void form() {
    for (const Batch &cluster : llvm::reverse(clusters.get()))
      form(cluster);
  }

private:
  void form(const Batch &cluster);
  bool staysOutside(Operation *op) const;
  void removeIfDead(Operation *op);

  Clusters clusters;
  EqualSizes sizes;
  /// Erased only at the end, so that no new op has the address of one.
  SmallVector<Operation *> removed;
};

} // namespace

/// Whether the ops outside a group should get `op`'s operands, not its result.
bool TileGroups::staysOutside(Operation *op) const {
  return costsNothing(op) ||
         (clusters.isOnEdges(op) && clusters.isPlainFormula(op) &&
          llvm::all_of(op->getUses(), [&](OpOperand &use) {
            return clusters.readsRows(use);
          }));
}

void TileGroups::removeIfDead(Operation *root) {
  for (SmallVector<Operation *> pending{root}; !pending.empty();) {
    Operation *op = pending.pop_back_val();
    if (!op || !op->getBlock() || !clusters.getForm(op) || !op->use_empty())
      continue;
    for (Value operand : op->getOperands())
      pending.push_back(operand.getDefiningOp());
    op->dropAllReferences();
    op->remove();
    removed.push_back(op);
  }
}

/// Moves whatever needs `op`, and stands before it, to just after it.
static void delayUsers(Operation *op) {
  llvm::SetVector<Operation *> early;
  early.insert(op);
  for (size_t i = 0; i < early.size(); ++i)
    for (Operation *nested : early[i]->getUsers())
      if (Operation *user = op->getBlock()->findAncestorOpInBlock(*nested);
          user->isBeforeInBlock(op))
        early.insert(user);
  auto ordered = early.takeVector();
  llvm::sort(ordered, [](Operation *lhs, Operation *rhs) {
    return rhs->isBeforeInBlock(lhs);
  });
  for (Operation *user : llvm::drop_begin(ordered))
    user->moveAfter(op);
}

void TileGroups::form(const Batch &cluster) {
  // From the last op: which ones the group computes, and which it gives out.
  llvm::SetVector<Operation *> members;
  SmallVector<Operation *> outputs;
  DenseSet<Operation *> absorbed;
  for (Operation *op : llvm::reverse(cluster)) {
    if (!op->getBlock())
      continue;
    bool isUsedOutside = llvm::any_of(op->getUsers(), [&](Operation *user) {
      return !absorbed.contains(user);
    });
    if (!isUsedOutside || !staysOutside(op))
      absorbed.insert(op);
    if (isUsedOutside && absorbed.contains(op))
      outputs.push_back(op);
    else if (llvm::none_of(op->getUsers(), [&](Operation *user) {
               return members.contains(user);
             }))
      continue;
    members.insert(op);
  }
  if (outputs.empty())
    return;

  RowSources sources(clusters, members.getArrayRef());
  Operation *heaviest = *llvm::max_element(members, [&](auto lhs, auto rhs) {
    return estimateRowWork(lhs, *clusters.getForm(lhs)) <
           estimateRowWork(rhs, *clusters.getForm(rhs));
  });
  EdgesBuilder builder(members.front(), heaviest, sizes, [&](Value tensor) {
    return sources.isComputed(tensor);
  });
  if (!sources.getOptional().empty())
    builder.addOptional(sources.getOptional(), [&](Value tensor) {
      return sources.isInFallback(tensor);
    });
  auto isOutside = [&](Operation *user) { return !absorbed.contains(user); };
  for (Operation *op : llvm::reverse(outputs))
    builder.addResults(op, [&](Value result) {
      return llvm::any_of(result.getUsers(), isOutside);
    });
  delayUsers(builder.finish(isOutside));
  for (Operation *op : llvm::reverse(cluster))
    removeIfDead(op);
}

static void remarkOnStored(rt::EdgesOp op, Value yielded, const Twine &reason) {
  Operation *source = yielded.getDefiningOp() ? yielded.getDefiningOp() : op;
  if (auto stream =
          remark::missed(source->getLoc(),
                         remark::RemarkOpts::name("Stored").category("edges")))
    stream << (describeOrigin(source) + " stores a row for each edge" + reason)
                  .str();
}

/// Makes optional each result that its users can do without. Such results are
/// stored, in the order of the program, while they fit the memory limit.
static void budgetMemory(Block &block) {
  DenseMap<Value, Value> isStored;
  Value total;
  for (rt::EdgesOp op : block.getOps<rt::EdgesOp>()) {
    Emitter b(op);
    Expr hasInputs = true;
    for (Value input : op.getInputs())
      if (Value flag = isStored.lookup(input))
        hasInputs = hasInputs && b.wrap(flag);
    for (scf::IfOp branch : op.getOps<scf::IfOp>())
      branch.getConditionMutable().assign(b.materialize(hasInputs));

    auto optional = llvm::filter_to_vector(op.getResults(), [](Value result) {
      return !result.use_empty() &&
             llvm::all_of(result.getUses(), isOptionalInput);
    });
    if (optional.empty())
      continue;
    Expr bytes = total ? b.wrap(total) : 0;
    for (Value result : optional)
      bytes =
          bytes + product(b.getSizes(result)) *
                      llvm::divideCeil(getBitWidth(getElementType(result)), 8);
    total = b.materialize(bytes);
    Expr fits =
        bytes <= b.wrap(rt::MemoryLimitOp::create(b, b.getIndexType())) /
                     policy::kOptionalMemoryDivisor;
    SmallVector<rt::EdgesResult> results = op.describeResults();
    for (OpResult result : optional) {
      Sizes sizes = b.getSizes(result);
      sizes.front() = select(fits, sizes.front(), 0);
      rt::EdgesResult &stored = results[result.getResultNumber()];
      if (!stored.type.isDynamicDim(0))
        stored.dynamicSizes.insert(stored.dynamicSizes.begin(), Value());
      stored.dynamicSizes.front() = b.materialize(sizes.front());
      stored.type = getRowsType(result);
      stored.side.kind = rt::Side::Optional;
      isStored[result] = b.materialize(fits);
      remarkOnStored(op, op.getYielded()[result.getResultNumber()],
                     " if the memory limit allows, because that is faster than "
                     "computing it again");
    }
    op.describe(op.describeInputs(), results);
  }
}

void formTileGroups(Block &block, const EqualSizes &sizes) {
  if (llvm::none_of(block, [](Operation &op) {
        auto generic = dyn_cast<linalg::GenericOp>(op);
        return isa<rt::GemmOp, rt::PolynomialOp, tensor::InsertSliceOp>(op) ||
               (generic && generic.getNumReductionLoops());
      }))
    return;
  TileGroups(block, sizes).form();
  budgetMemory(block);
}

} // namespace sgrad
