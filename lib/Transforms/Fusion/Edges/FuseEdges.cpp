//===- FuseEdges.cpp - Kernels that store no messages ---------------------===//
//
// A graph layer gathers node rows onto edges, computes a message on each edge,
// and reduces the messages by node. Storing the messages costs edges times
// width in memory and in time. Here each op that consumes them instead computes
// them again from the node rows, which are far fewer and mostly stay in cache.
//
// The pass runs after differentiation and decomposition, and knows no layers.
// The gradient of a gather is a scatter and the reverse, so the backward pass
// of an edge program is made of edge programs, to any order.
//
//===----------------------------------------------------------------------===//

#include "Analysis/EdgeValues.h"
#include "Batches.h"
#include "EdgeBlocks.h"
#include "EdgeOrder.h"
#include "EdgeShapes.h"
#include "Evaluator.h"
#include "Formulas.h"
#include "PassSupport.h"
#include "Policy.h"
#include "SegmentReduction.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"

#include "mlir/IR/Remarks.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_FUSEEDGESPASS
#include "SparseGrad/Transforms/Passes.h.inc"

namespace {

class BlockFuser {
public:
  /// `isEdgeBlock` says that `block` is the body of a loop over blocks of
  /// edges.
  BlockFuser(Block &block, const EqualSizes &outer, bool isEdgeBlock = false)
      : block(block), outer(outer), isEdgeBlock(isEdgeBlock),
        edgeLoops(prepare()), values(block, outer),
        order(block, values, sizes) {}

  void run();

private:
  /// The rewrites that come before the analysis.
  DenseSet<Operation *> prepare();
  bool canJoin(const Batch &batch, Operation *op) const;
  void fuseInto(const Batch &scatters);
  void fuseInto(linalg::GenericOp op);

  Block &block;
  const EqualSizes &outer;
  bool isEdgeBlock;
  DenseSet<Operation *> edgeLoops;
  EdgeValues values;
  EqualSizes sizes;
  EdgeOrder order;
};

} // namespace

static void remarkOnFusion(Operation *op, const Twine &what) {
  if (auto stream = remark::passed(
          op->getLoc(), remark::RemarkOpts::name("Fused").category("edges")))
    stream << (describeOrigin(op) + " " + what).str();
}

static void remarkOnKernel(Operation *op, size_t numOps, const Twine &what) {
  remarkOnFusion(op, "is " + what + ", and computes " + Twine(numOps) +
                         " other ops without storing their results");
}

DenseSet<Operation *> BlockFuser::prepare() {
  refineEdgeShapes(block, outer);
  if (isEdgeBlock)
    return {};
  if (sumByNodeFirst(block, outer))
    refineEdgeShapes(block, outer);
  return buildEdgeBlocks(block, outer);
}

bool BlockFuser::canJoin(const Batch &batch, Operation *op) const {
  Emitter b(op);
  auto next = cast<rt::ScatterOp>(op), first = cast<rt::ScatterOp>(batch[0]);
  Sizes nextSizes = b.getSizes(next.getUpdates());
  Sizes firstSizes = b.getSizes(first.getUpdates());
  return batch.size() < policy::kMaxReductionsInPass &&
         next.getIndices() == first.getIndices() &&
         sizes.areEqual(Exprs(nextSizes).drop_front(),
                        Exprs(firstSizes).drop_front());
}

void BlockFuser::fuseInto(const Batch &scatters) {
  auto batch = llvm::map_to_vector(scatters, llvm::CastTo<rt::ScatterOp>);
  rt::ScatterOp last = batch.back();
  Value indices = last.getIndices();
  Emitter b(last);
  const auto &[groups, size] = order.getGroups(b, last);
  Expr numGroups = b.wrap(size);
  SegmentReduction reduction{
      groups,
      b.getSize(indices, 0),
      replaceAt(b.getSizes(last.getUpdates()), 0, numGroups),
      {},
      {}};
  for (rt::ScatterOp op : batch)
    reduction.outputs.push_back({getCombinerOfKind(op.getKind()),
                                 getElementType(op), b.wrap(op.getSize())});

  // What the kernel's body asks for is built before all of the kernel.
  Operation *start = arith::ConstantIndexOp::create(b, 0);
  Emitter outside(start);
  size_t numOps = 0;
  auto getTerms = [&](Expr group, Expr slot, Exprs inner) {
    Expr edge = reduction.groups.getPosition(b, slot);
    Evaluator evaluator(b, outside, values, sizes, [&](Value tensor, Exprs at) {
      return order.read(b, outside, {indices, slot, edge, group}, tensor, at);
    });
    Sizes terms;
    for (rt::ScatterOp op : batch)
      terms.push_back(evaluator.evaluate(op.getUpdates(), join({edge, inner})));
    numOps = evaluator.getNumOps();
    return terms;
  };
  reduction.getTerms = getTerms;
  Values results = reduction.build(b);
  remarkOnKernel(last, numOps,
                 "one pass over each node's edges with " + Twine(batch.size()) +
                     (batch.size() == 1 ? " reduction" : " reductions"));
  for (auto [op, result] : llvm::zip_equal(batch, results))
    op->getResult(0).replaceAllUsesWith(
        b.cast(result, op->getResult(0).getType()));
}

void BlockFuser::fuseInto(linalg::GenericOp op) {
  Emitter outside(op), b(op);
  b.setInsertionPointToStart(op.getBody());
  Sizes indices;
  auto needIndices = [&] {
    while (indices.size() < op.getNumLoops())
      indices.push_back(b.wrap(linalg::IndexOp::create(b, indices.size())));
  };
  EdgeOrder::Cursor cursor;
  if (rt::ScatterOp scatter = order.sortResult(op)) {
    needIndices();
    const Grouping &groups = order.getGroups(outside, scatter).first;
    cursor = {scatter.getIndices(),
              indices[0],
              groups.getPosition(b, indices[0]),
              {}};
    indices[0] = cursor.edge;
  }
  Evaluator evaluator(b, outside, values, sizes, [&](Value tensor, Exprs at) {
    return order.read(b, outside, cursor, tensor, at);
  });
  for (OpOperand *input : op.getDpsInputOperands()) {
    bool isMoved =
        order.isUnsorting(input->get()) ||
        (cursor.indices && op.getMatchingIndexingMap(input).isFunctionOfDim(0));
    if (!(isMoved || values.isRecomputed(input->get())) ||
        matchFill(input->get().getDefiningOp()))
      continue;
    needIndices();
    BlockArgument argument = op.getMatchingBlockArgument(input);
    argument.replaceAllUsesWith(b.materialize(
        evaluator.evaluate(input->get(),
                           evaluate(op.getMatchingIndexingMap(input), indices)),
        argument.getType()));
    // The operand stays for its sizes, but without data.
    input->set(outside.cast(
        outside.empty(outside.getSizes(input->get()), argument.getType()),
        input->get().getType()));
  }
  if (evaluator.getNumOps() > 0)
    remarkOnKernel(op, evaluator.getNumOps(), "one pass over the edges");
}

void BlockFuser::run() {
  if (!isEdgeBlock)
    values.emitRemarks();
  sizes = outer;
  DenseMap<Operation *, Batch> batches = formBatches(
      block,
      [&](Operation *op) {
        sizes.learnFrom(op);
        return values.isSegmented(op);
      },
      [&](const Batch &batch, Operation *op) { return canJoin(batch, op); });
  sizes = outer;
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
    sizes.learnFrom(op);
    if (edgeLoops.contains(op))
      remarkOnFusion(op, "goes through the edges a block at a time");
    auto generic = dyn_cast<linalg::GenericOp>(op);
    if (auto batch = batches.find(op); batch != batches.end())
      fuseInto(batch->second);
    else if (generic && !values.isAbsorbed(op))
      fuseInto(generic);
    else if (!generic)
      for (Region &region : op->getRegions())
        for (Block &nested : region)
          BlockFuser(nested, sizes, edgeLoops.contains(op)).run();
    if (edgeLoops.contains(op))
      hoistGroupings(cast<scf::ForOp>(op));
  }
}

namespace {
struct FuseEdgesPass : impl::FuseEdgesPassBase<FuseEdgesPass> {
  void runOnOperation() override {
    if (llvm::none_of(collect(getOperation()), [](Operation *op) {
          return isa<rt::ScatterOp>(op) || isRowGather(op);
        }))
      return markAllAnalysesPreserved();
    for (Block &block : getOperation())
      BlockFuser(block, EqualSizes()).run();
    OpPassManager cleanUp(func::FuncOp::getOperationName());
    cleanUp.addPass(createSimplifyPass());
    if (failed(runPipeline(cleanUp, getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace sgrad
