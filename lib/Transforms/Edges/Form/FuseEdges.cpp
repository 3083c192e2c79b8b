//===- FuseEdges.cpp - Groups ops into edge programs ----------------------===//
//
// A graph layer gathers node rows onto edges, computes a message on each edge,
// and reduces the messages by node. Storing the messages costs edges times
// width in memory and in time, so each op that consumes them is grouped with
// the ops that compute them. The groups around matrix products come first.
//
// The pass runs after differentiation and decomposition, and knows no layers.
// The gradient of a gather is a scatter and the reverse, so the backward pass
// of an edge program is made of edge programs, to any order.
//
//===----------------------------------------------------------------------===//

#include "Batches.h"
#include "EdgeShapes.h"
#include "EdgeValues.h"
#include "Edges/Evaluator.h"
#include "Edges/Rows.h"
#include "EdgesBuilder.h"
#include "Formulas.h"
#include "PassSupport.h"
#include "Policy.h"
#include "TileGroups.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_FUSEEDGESPASS
#include "SparseGrad/Transforms/Passes.h.inc"

namespace {

/// Gives each scatter and each stored loop nest the formulas that it reads.
class FormulaGroups {
public:
  FormulaGroups(Block &block, const EqualSizes &outer)
      : block(block), outer(outer), values(block) {}

  void form();

private:
  bool canJoin(const Batch &batch, Operation *op) const;
  bool isComputed(Value tensor) const;
  bool hasRowPerEdge(linalg::GenericOp op) const;
  void group(const Batch &sinks);
  void group(linalg::GenericOp op);

  Block &block;
  const EqualSizes &outer;
  EdgeValues values;
  EqualSizes sizes;
  /// The lists by which messages are reduced.
  Values lists;
};

} // namespace

bool FormulaGroups::canJoin(const Batch &batch, Operation *op) const {
  Emitter b(op);
  auto next = cast<rt::ScatterOp>(op), first = cast<rt::ScatterOp>(batch[0]);
  Sizes nextSizes = b.getSizes(next.getUpdates());
  Sizes firstSizes = b.getSizes(first.getUpdates());
  return batch.size() < policy::kMaxReductionsInPass &&
         next.getIndices() == first.getIndices() &&
         sizes.areEqual(Exprs(nextSizes).drop_front(),
                        Exprs(firstSizes).drop_front());
}

/// A view of stored rows is part of its reader, which may get them sorted.
bool FormulaGroups::isComputed(Value tensor) const {
  Operation *op = tensor.getDefiningOp();
  return values.isRecomputed(tensor) ||
         (isa_and_present<rt::ViewOp, tensor::CastOp>(op) &&
          op->getBlock() == &block && findRowForm(op, sizes));
}

/// Whether `op` works on floats with as many rows as some list has edges.
bool FormulaGroups::hasRowPerEdge(linalg::GenericOp op) const {
  std::optional<RowForm> form = getRowForm(op);
  if (!form || llvm::none_of(form->operands, [](OpOperand *operand) {
        return getElementType(operand->get()).isFloat();
      }))
    return false;
  Emitter b(op);
  Expr count = b.getSize(form->operands.front()->get(), 0);
  return llvm::any_of(lists, [&](Value list) {
    Operation *source = list.getDefiningOp();
    return (!source || source->getBlock() != &block ||
            source->isBeforeInBlock(op)) &&
           sizes.areEqual(b.getSize(list, 0), count);
  });
}

void FormulaGroups::group(const Batch &sinks) {
  EdgesBuilder builder(sinks.back(), sinks.back(), sizes,
                       [&](Value tensor) { return isComputed(tensor); });
  for (Operation *sink : sinks)
    builder.addResults(sink);
  builder.finish([](Operation *) { return true; });
}

void FormulaGroups::group(linalg::GenericOp op) {
  auto computed =
      llvm::filter_to_vector(op.getDpsInputOperands(), [&](OpOperand *input) {
        return values.isRecomputed(input->get()) &&
               !isBlank(input->get().getDefiningOp());
      });
  if (computed.empty() && !hasRowPerEdge(op))
    return;
  if (std::optional<RowForm> form = findRowForm(op, sizes);
      form && llvm::all_of(computed, [&](OpOperand *input) {
        return form->readsRows(*input);
      }))
    return group(Batch{op});

  // It is no edge program, but need not have its inputs stored either.
  Emitter outside(op), b(op);
  Sizes indices = enterBody(b, op);
  Evaluator evaluator(b, outside, sizes, [&](Value tensor) {
    return values.isRecomputed(tensor);
  });
  for (OpOperand *input : computed)
    evaluator.evaluate(op, input, indices);
}

void FormulaGroups::form() {
  values.emitRemarks();
  sizes = outer;
  DenseMap<Operation *, Batch> batches = formBatches(
      block,
      [&](Operation *op) {
        sizes.learnFrom(op);
        return values.isSegmented(op);
      },
      [&](const Batch &batch, Operation *op) { return canJoin(batch, op); });
  for (rt::ScatterOp op : block.getOps<rt::ScatterOp>())
    if (values.isSegmented(op) && !llvm::is_contained(lists, op.getIndices()))
      lists.push_back(op.getIndices());

  sizes = outer;
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
    sizes.learnFrom(op);
    auto generic = dyn_cast<linalg::GenericOp>(op);
    if (auto batch = batches.find(op); batch != batches.end())
      group(batch->second);
    else if (generic && generic.getNumResults() &&
             !values.isRecomputed(generic.getResult(0)))
      group(generic);
  }
}

static void fuseBlock(Block &block, const EqualSizes &outer) {
  refineEdgeShapes(block, outer);
  formTileGroups(block, outer);
  if (sumByNodeFirst(block, outer))
    refineEdgeShapes(block, outer);
  FormulaGroups(block, outer).form();
}

namespace {
struct FuseEdgesPass : impl::FuseEdgesPassBase<FuseEdgesPass> {
  void runOnOperation() override {
    forEachBlock(getOperation(), fuseBlock);
    eraseDeadOps(getOperation());
  }
};
} // namespace

} // namespace sgrad
