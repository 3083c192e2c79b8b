//===- EdgeValues.cpp - Which tensors have a row per edge -----------------===//

#include "EdgeValues.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Grouping.h"
#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/IR/Remarks.h"

using namespace mlir;

namespace sgrad {

/// How many ops one kernel may evaluate again. Each use repeats them, so
/// without a bound a long chain would cost time quadratic in its length.
static constexpr size_t kMaxRecomputedOps = 64;

Expr buildIteration(Emitter &b, linalg::GenericOp op, Exprs indices,
                    function_ref<Expr(Value, Exprs)> read, IRMapping mapping) {
  for (OpOperand *input : op.getDpsInputOperands()) {
    BlockArgument argument = op.getMatchingBlockArgument(input);
    if (op.isScalar(input)) {
      mapping.map(argument, input->get());
    } else if (!argument.use_empty()) {
      Sizes at = evaluate(op.getMatchingIndexingMap(input), indices);
      mapping.map(argument,
                  b.materialize(read(input->get(), at), argument.getType()));
    }
  }
  return b.wrap(inlineBody(b, op, indices, mapping).front());
}

/// `op`, if it computes each element of one result by itself, in order.
static linalg::GenericOp asFormula(Operation *op) {
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  bool isFormula = generic && generic.getNumResults() == 1 &&
                   generic.getIndexingMapsArray().back().isIdentity() &&
                   generic.getRegionOutputArgs().front().use_empty() &&
                   generic.getBody()->getOps<scf::ForOp>().empty();
  return isFormula ? generic : nullptr;
}

/// Whether `op` only renumbers the elements of its first operand.
static bool isReindexing(Operation *op) {
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return slice.getDroppedDims().none();
  return isa<rt::ViewOp, tensor::CastOp>(op);
}

bool EdgeValues::isRowGather(Operation *op) {
  linalg::GenericOp generic = asFormula(op);
  if (!generic || generic.getNumDpsInputs() != 1 || generic.getNumLoops() < 2)
    return false;
  Value yielded = generic.getBody()->getTerminator()->getOperand(0);
  auto read = yielded.getDefiningOp<rt::ReadOp>();
  AffineMap map = generic.getIndexingMapsArray().front();
  if (!read || read.getIndices().size() != generic.getNumLoops() ||
      map.getNumResults() != 1 || !map.isFunctionOfDim(0))
    return false;
  for (auto [dim, index] :
       llvm::drop_begin(llvm::enumerate(read.getIndices()))) {
    auto loop = index.getDefiningOp<linalg::IndexOp>();
    if (!(loop && loop.getDim() == dim) && !matchPattern(index, m_Zero()))
      return false;
  }
  return true;
}

/// Whether computing `op` again costs no more than reading its result.
static bool isCheap(Operation *op) {
  return matchFill(op) || EdgeValues::isRowGather(op);
}

bool EdgeValues::isRecomputed(Value tensor) const {
  Operation *op = tensor.getDefiningOp();
  return op && (recomputed.contains(op) ||
                (op->getBlock() == &block && asFormula(op) && isCheap(op)));
}

std::optional<unsigned> EdgeValues::findEdgeLoop(linalg::GenericOp op) const {
  AffineExpr edge = getAffineDimExpr(0, op.getContext());
  for (OpOperand *input : op.getDpsInputOperands())
    if (AffineMap map = op.getMatchingIndexingMap(input);
        perEdge.contains(input->get()) && !asFormula(op) && !map.isEmpty() &&
        isa<AffineDimExpr>(map.getResult(0)))
      edge = map.getResult(0);
  unsigned loop = cast<AffineDimExpr>(edge).getPosition();
  for (AffineMap map : op.getIndexingMapsArray())
    for (auto [dim, index] : llvm::enumerate(map.getResults()))
      if (index.isFunctionOfDim(loop) && (dim != 0 || index != edge))
        return std::nullopt;
  return loop;
}

bool EdgeValues::readsByRows(OpOperand &use) const {
  Operation *user = use.getOwner();
  if (auto generic = dyn_cast<linalg::GenericOp>(user)) {
    std::optional<unsigned> loop = findEdgeLoop(generic);
    return loop && generic.isDpsInput(&use) &&
           generic.getMatchingIndexingMap(&use).isFunctionOfDim(*loop);
  }
  if (auto product = dyn_cast<rt::GemmOp>(user))
    return getRank(product) == 2 &&
           (product.getTransposeLhs() ? !product.getTransposeRhs()
                                      : &use == &product.getLhsMutable());
  if (auto scatter = dyn_cast<rt::ScatterOp>(user))
    return scatter.getAxis() == 0 && &use == &scatter.getUpdatesMutable();
  return keepingRows.contains(user) && recomputed.contains(user);
}

void dropUnitReduction(linalg::GenericOp generic) {
  Operation *op = generic;
  if (generic.getNumResults() != 1 || !generic.getNumReductionLoops())
    return;
  unsigned rank = generic.getNumParallelLoops();
  SmallVector<int64_t> ranges = generic.getStaticLoopRanges();
  Value output = generic.getOutputs().front();
  Value initial = matchFill(output.getDefiningOp());
  if (!initial ||
      llvm::any_of(llvm::drop_begin(ranges, rank),
                   [](int64_t size) { return size != 1; }) ||
      generic.getIndexingMapsArray().back() !=
          AffineMap::getMultiDimIdentityMap(ranges.size(), op->getContext())
              .getMajorSubMap(rank))
    return;
  Emitter b(op);
  Value result = b.generate(b.getSizes(output), [&](Exprs outer) {
    Sizes indices = join({outer, Sizes(ranges.size() - rank, 0)});
    IRMapping mapping;
    mapping.map(generic.getRegionOutputArgs().front(), initial);
    auto read = [&](Value tensor, Exprs at) { return b.at(tensor, at); };
    return buildIteration(b, generic, indices, read, mapping);
  });
  replaceOp(op, b.cast(result, output.getType()));
}

EdgeValues::EdgeValues(Block &block, EqualSizes sizes, Scope scope)
    : block(block), scope(scope) {
  if (!block.getOps<rt::ScatterOp>().empty())
    for (auto op :
         llvm::make_early_inc_range(block.getOps<linalg::GenericOp>()))
      dropUnitReduction(op);
  for (Operation &op : llvm::make_early_inc_range(block)) {
    sizes.learnFrom(&op);
    propagate(&op, sizes);
    refineShape(&op, sizes);
  }
  chooseScatters();
  chooseRecomputed();
  limitRecomputation();
}

/// Whether row i of a reshape, a slice or an insertion comes from the operands'
/// row i.
static bool keepsRows(Operation *op, const EqualSizes &sizes) {
  Emitter b(op);
  Sizes from = b.getSizes(op->getOperand(0)), to = b.getSizes(op->getResult(0));
  auto slice = dyn_cast<OffsetSizeAndStrideOpInterface>(op);
  if (!slice)
    return isa<tensor::CastOp>(op) || sizes.keepsRows(from, to);
  return !from.empty() && from.size() == to.size() &&
         sizes.areEqual(from.front(), to.front()) &&
         slice.getStaticOffsets().front() == 0 &&
         slice.getStaticStrides().front() == 1;
}

void EdgeValues::propagate(Operation *op, const EqualSizes &sizes) {
  bool isPerEdge = isRowGather(op);
  if (linalg::GenericOp generic = asFormula(op)) {
    for (OpOperand *input : generic.getDpsInputOperands())
      isPerEdge |= perEdge.contains(input->get()) &&
                   generic.getMatchingIndexingMap(input).isFunctionOfDim(0);
  } else if (auto product = dyn_cast<rt::GemmOp>(op)) {
    isPerEdge =
        !product.getTransposeLhs() && perEdge.contains(product.getLhs());
  } else if (isReindexing(op) || isa<tensor::InsertSliceOp>(op)) {
    isPerEdge = llvm::any_of(op->getOperands(),
                             [&](Value x) { return perEdge.contains(x); });
    if (scope == Scope::EdgeBlock && keepsRows(op, sizes))
      keepingRows.insert(op);
  }
  if (isPerEdge)
    perEdge.insert(op->getResult(0));
}

/// A loop over [heads x width] would divide its index to find the head. So an
/// op that reads a flattened tensor works in the original shape instead, and
/// its result is flattened.
void EdgeValues::refineShape(Operation *op, const EqualSizes &equal) {
  auto scatter = dyn_cast<rt::ScatterOp>(op);
  linalg::GenericOp generic = asFormula(op);
  Values operands;
  if (scatter && scatter.getAxis() == 0)
    operands = {scatter.getUpdates()};
  else if (generic && !generic.hasIndexSemantics() &&
           llvm::all_equal(generic.getIndexingMapsArray()))
    operands = generic.getInputs();
  Value fine;
  for (Value operand : operands)
    if (auto view = operand.getDefiningOp<rt::ViewOp>();
        view && perEdge.contains(operand) &&
        getRank(view.getX()) > getRank(fine ? fine : operand))
      fine = view.getX();
  if (!fine)
    return;

  Emitter b(op);
  Operation *previous = op->getPrevNode();
  Sizes sizes = b.getSizes(fine), coarse = b.getSizes(operands.front());
  if (!equal.keepsRows(sizes, coarse))
    return;
  Value result;
  if (scatter) {
    coarse.front() = b.wrap(scatter.getSize());
    result = b.scatter(scatter.getIndices(), fine, coarse.front(), 0,
                       getCombinerOfKind(scatter.getKind()));
  } else {
    for (Value &operand : operands)
      operand = b.view(operand, sizes);
    result = b.map(operands, [&](Exprs in) {
      IRMapping mapping;
      for (auto [argument, element] :
           llvm::zip(generic.getBody()->getArguments(), in))
        mapping.map(argument, b.materialize(element));
      return b.wrap(inlineBody(b, generic, {}, mapping).front());
    });
  }
  result = b.cast(b.view(result, coarse), op->getResult(0).getType());
  for (Operation *built = previous->getNextNode(); built != op;
       built = built->getNextNode())
    propagate(built, equal);
  perEdge.erase(op->getResult(0));
  replaceOp(op, result);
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
  if (scope == Scope::EdgeBlock && !readsByRows(use))
    return "all its rows are needed at once";
  if (scope == Scope::EdgeBlock && !isa<linalg::GenericOp, rt::ScatterOp>(user))
    return nullptr;
  if (auto scatter = dyn_cast<rt::ScatterOp>(user))
    return isSegmented(user) && &use == &scatter.getUpdatesMutable()
               ? nullptr
               : "it is scattered along another dimension";
  if (isReindexing(user) && recomputed.contains(user))
    return nullptr;
  if (isReindexing(user))
    return reasons.lookup_or(user, "a reshape of it is stored");
  if (isa<rt::GemmOp>(user))
    return "it is a factor of a matrix product";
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
  if (op->getNumResults() != 1 || (!perEdge.contains(op->getResult(0)) &&
                                   !llvm::all_of(op->getUsers(), isOnEdges)))
    return false;
  linalg::GenericOp formula = asFormula(op);
  if (scope == Scope::Kernel)
    return formula || isReindexing(op);
  // A few numbers for each edge are cheaper to store than to multiply again.
  constexpr int64_t kMaxNarrow = 8;
  if (auto product = dyn_cast<rt::GemmOp>(op)) {
    auto type = cast<ShapedType>(product.getType());
    return !product.getTransposeLhs() && type.getRank() == 2 &&
           (type.isDynamicDim(1) || type.getDimSize(1) > kMaxNarrow);
  }
  return formula ? findEdgeLoop(formula).has_value() : keepingRows.contains(op);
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
    if (ops.size() <= kMaxRecomputedOps || !asFormula(&op)) {
      evaluated[&op] = std::move(ops);
      continue;
    }
    recomputed.erase(&op);
    reasons[&op] = "too many ops lead to it";
  }
}

/// Whether `op` is the gather that `move-to-nodes` keeps for very few edges.
static bool isFewRows(Operation *op) {
  return EdgeValues::isRowGather(op) && isa<scf::IfOp>(op->getParentOp()) &&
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
