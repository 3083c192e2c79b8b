//===- EdgeOrder.cpp - Edge tensors stored by node ------------------------===//

#include "EdgeOrder.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

/// The first segmented scatter by each list of indices.
static SmallVector<rt::ScatterOp> findFirstScatters(Block &block,
                                                    const EdgeValues &values) {
  DenseSet<Value> lists;
  SmallVector<rt::ScatterOp> first;
  for (rt::ScatterOp op : block.getOps<rt::ScatterOp>())
    if (values.isSegmented(op) && lists.insert(op.getIndices()).second)
      first.push_back(op);
  return first;
}

/// The first of `scatters` that has an index for each row of `tensor`, and
/// whose groups could be built at `op`.
static rt::ScatterOp findScatterFor(Operation *op, Value tensor,
                                    ArrayRef<rt::ScatterOp> scatters,
                                    const EqualSizes &sizes) {
  auto isReady = [&](Value value) {
    Operation *source = value.getDefiningOp();
    return !source || source->getBlock() != op->getBlock() ||
           source->isBeforeInBlock(op);
  };
  Emitter b(op);
  for (rt::ScatterOp scatter : scatters)
    if (isReady(scatter.getIndices()) && isReady(scatter.getSize()) &&
        sizes.areEqual(b.getSize(scatter.getIndices(), 0),
                       b.getSize(tensor, 0)))
      return scatter;
  return nullptr;
}

/// Whether `op` adds up the rows of its one input, and perhaps more.
static bool sumsRows(linalg::GenericOp op) {
  if (op.getNumDpsInputs() != 1 || op.getNumResults() != 1 ||
      op.getBody()->getOperations().size() != 2)
    return false;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  return isa_and_present<arith::AddFOp>(getCombiner(op, 0)) &&
         !op.getBody()->getArgument(0).use_empty() &&
         maps[0].getNumResults() > 1 &&
         isa<AffineDimExpr>(maps[0].getResult(0)) &&
         maps[0].isProjectedPermutation(/*allowZeroInResults=*/true) &&
         !maps[1].isFunctionOfDim(maps[0].getDimPosition(0));
}

bool sumByNodeFirst(Block &block, EqualSizes sizes) {
  if (block.getOps<rt::ScatterOp>().empty() ||
      llvm::none_of(block.getOps<linalg::GenericOp>(), sumsRows))
    return false;
  EdgeValues values(block, sizes);
  SmallVector<rt::ScatterOp> scatters = findFirstScatters(block, values);
  bool isChanged = false;
  for (Operation &op : block) {
    sizes.learnFrom(&op);
    auto sum = dyn_cast<linalg::GenericOp>(op);
    if (!sum || !sumsRows(sum) || !values.isPerEdge(sum.getOperand(0)) ||
        !values.isRecomputed(sum.getOperand(0)))
      continue;
    // A scatter that has run has checked its indices, so no row is left out.
    rt::ScatterOp model =
        findScatterFor(sum, sum.getOperand(0), scatters, sizes);
    if (!model || !model->isBeforeInBlock(sum))
      continue;
    Emitter b(sum);
    sum.setOperand(0, b.scatter(model.getIndices(), sum.getOperand(0),
                                b.wrap(model.getSize())));
    isChanged = true;
  }
  return isChanged;
}

EdgeOrder::EdgeOrder(Block &block, const EdgeValues &values,
                     const EqualSizes &sizes)
    : values(values), sizes(sizes), scatters(findFirstScatters(block, values)) {
}

const std::pair<Grouping, Value> &EdgeOrder::getGroups(Emitter &b,
                                                       rt::ScatterOp scatter) {
  // Indices are below the size of each of their scatters, so any size will do.
  Value indices = scatter.getIndices(), size = scatter.getSize();
  if (!groupings.contains(indices))
    groupings.try_emplace(indices, Grouping(b, indices, b.wrap(size)), size);
  return groupings.at(indices);
}

/// Lists `tensor` and its stored views. Fails unless only fused kernels read
/// them.
bool EdgeOrder::findReadViews(Value tensor, Values &views) const {
  views.push_back(tensor);
  return llvm::all_of(tensor.getUses(), [&](OpOperand &use) {
    Operation *user = use.getOwner();
    if (isa<tensor::DimOp>(user) || isOpTriviallyDead(user))
      return true;
    if (user->getBlock() != tensor.getParentBlock())
      return false;
    if (auto generic = dyn_cast<linalg::GenericOp>(user))
      return generic.isDpsInput(&use);
    if (values.isSegmented(user) || values.isAbsorbed(user))
      return true;
    Emitter b(user);
    return isa<rt::ViewOp, tensor::CastOp>(user) &&
           sizes.keepsRows(b.getSizes(tensor),
                           b.getSizes(user->getResult(0))) &&
           findReadViews(user->getResult(0), views);
  });
}

rt::ScatterOp EdgeOrder::sortResult(linalg::GenericOp op) {
  if (op.getNumResults() != 1 || op.hasIndexSemantics() || matchFill(op) ||
      values.isRecomputed(op.getResult(0)))
    return nullptr;
  Value result = op.getResult(0);
  Operation *initial = op.getOutputs().front().getDefiningOp();
  AffineMap map = op.getIndexingMapsArray().back();
  if (!getElementType(result).isFloat() || map.getNumResults() == 0 ||
      map.getResult(0) != getAffineDimExpr(0, op.getContext()) ||
      !(isa_and_present<tensor::EmptyOp>(initial) || matchFill(initial)))
    return nullptr;
  rt::ScatterOp scatter = findScatterFor(op, result, scatters, sizes);
  Values views;
  if (!scatter || Grouping::isSorted(scatter.getIndices()) ||
      !findReadViews(result, views))
    return nullptr;
  Emitter b(op);
  Value slots = getGroups(b, scatter).first.getSlots(b);
  for (Value view : views) {
    auto readers = llvm::filter_to_vector(
        llvm::make_pointer_range(view.getUses()), [&](OpOperand *use) {
          Operation *user = use->getOwner();
          return !isa<tensor::DimOp>(user) &&
                 llvm::none_of(views, [&](Value other) {
                   return other.getDefiningOp() == user;
                 });
        });
    b.setInsertionPointAfterValue(view);
    Value listed = b.generate(b.getSizes(view), [&](Exprs i) {
      return b.read(view, replaceAt(i, 0, b.read(slots, i[0])));
    });
    listed = b.cast(listed, view.getType());
    unsortings[listed] = {view, scatter.getIndices()};
    for (OpOperand *use : readers)
      use->set(listed);
  }
  return scatter;
}

Expr EdgeOrder::read(Emitter &body, Emitter &outside, const Cursor &cursor,
                     Value tensor, Exprs at) const {
  bool isAtCursor = cursor.indices && !at.empty() &&
                    at.front().getValue() == cursor.edge.getValue();
  if (auto [rows, indices] = unsortings.lookup(tensor); rows) {
    Expr slot =
        isAtCursor && indices == cursor.indices
            ? cursor.slot
            : read(body, outside, cursor,
                   groupings.at(indices).first.getSlots(outside), at.front());
    return body.read(rows, replaceAt(at, 0, slot));
  }
  if (!isAtCursor || at.size() != 1 || getElementType(tensor).isFloat())
    return body.read(tensor, at);
  if (tensor == cursor.indices && !cursor.group.isUnknown())
    return cursor.group;
  // Sorted beforehand, the sources of a node's edges are read in sequence.
  if (!sizes.areEqual(outside.getSize(tensor, 0),
                      outside.getSize(cursor.indices, 0)))
    return body.read(tensor, at);
  return body.read(groupings.at(cursor.indices).first.sort(outside, tensor),
                   cursor.slot);
}

} // namespace sgrad
