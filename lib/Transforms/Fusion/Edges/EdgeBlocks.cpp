//===- EdgeBlocks.cpp - Matrix products by blocks of edges ----------------===//
//
// A matrix product or a concatenation needs its result in memory, so it cannot
// be evaluated inside another kernel. Instead, each op that reduces or stores
// what follows from it, a *sink*, becomes a loop over blocks of edges. An
// iteration computes that block's rows from the gathers on, and adds them to
// the sink's result.
//
//===----------------------------------------------------------------------===//

#include "EdgeBlocks.h"
#include "Analysis/EdgeValues.h"
#include "Batches.h"
#include "Formulas.h"
#include "PassSupport.h"
#include "Policy.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {
namespace {

/// Builds, inside a loop, the rows that tensors have for one block of edges.
class Tiler {
public:
  Tiler(Emitter &b, const EdgeValues &values, Expr begin, Expr count)
      : b(b), values(values), begin(begin), count(count) {}

  /// What `sink` has computed after this block, if it had `totals` before.
  Values advance(Operation *sink, ValueRange totals);

private:
  Value getRows(Value tensor);
  Values tile(Operation *op, ValueRange totals = {});
  Values tile(linalg::GenericOp op, ValueRange totals);
  Value insertRows(Value rows, Value total);

  Emitter &b;
  const EdgeValues &values;
  Expr begin, count;
  DenseMap<Value, Value> rows;
};

class BlockLoops {
public:
  BlockLoops(Block &block, const EqualSizes &sizes)
      : block(block), values(block, sizes, EdgeValues::Scope::EdgeBlock) {}

  DenseSet<Operation *> build();

private:
  bool isSink(Operation *op);
  Expr getBlockLength(Emitter &b, const Batch &sinks, Expr numEdges);
  Operation *buildLoop(const Batch &sinks);

  Block &block;
  EdgeValues values;
  /// For each op, the gathers and the ops that need memory which are evaluated
  /// with it.
  DenseMap<Operation *, llvm::SmallSetVector<Operation *, 4>> sources;
  /// The sources of extrema. A gradient compares them with the extremum, so all
  /// their loops cut the edges alike, and get the same bits from a product.
  DenseSet<Operation *> compared;
  Value comparedLength;
};

} // namespace

/// Whether no kernel can compute an element of `op` where it is needed.
static bool needsMemory(Operation *op) {
  return isa<rt::GemmOp, tensor::InsertSliceOp>(op);
}

static bool reducesEdges(rt::GemmOp op) { return op.getTransposeLhs(); }

Value Tiler::getRows(Value tensor) {
  if (Value known = rows.lookup(tensor))
    return known;
  Value result;
  if (tensor.getDefiningOp<tensor::EmptyOp>())
    result = b.empty(replaceAt(b.getSizes(tensor), 0, count),
                     getElementType(tensor));
  else if (values.isRecomputed(tensor))
    result = tile(tensor.getDefiningOp()).front();
  else
    result = b.slice(tensor, 0, begin, count);
  return rows[tensor] = result;
}

Values Tiler::tile(linalg::GenericOp op, ValueRange totals) {
  unsigned loop = *values.findEdgeLoop(op);
  auto hasRows = [&](OpOperand &operand) {
    return op.getMatchingIndexingMap(&operand).isFunctionOfDim(loop);
  };
  Values operands;
  for (OpOperand *input : op.getDpsInputOperands())
    operands.push_back(hasRows(*input) ? getRows(input->get()) : input->get());
  for (auto [k, init] : llvm::enumerate(op.getDpsInitsMutable())) {
    if (totals.empty())
      operands.push_back(b.empty(replaceAt(b.getSizes(init.get()), 0, count),
                                 getElementType(init.get())));
    else
      operands.push_back(hasRows(init) ? b.slice(totals[k], 0, begin, count)
                                       : totals[k]);
  }
  Operation *copy = clone(
      b, op, ValueRange(operands).take_back(op.getNumResults()).getTypes(),
      operands);
  for (auto index : collect<linalg::IndexOp>(copy)) {
    if (index.getDim() != loop)
      continue;
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(index);
    replaceOp(index,
              b.materialize(begin + b.wrap(linalg::IndexOp::create(b, loop))));
  }
  Values results = copy->getResults();
  for (auto [result, total, init] :
       llvm::zip(results, totals, op.getDpsInitsMutable()))
    if (hasRows(init))
      result = insertRows(result, total);
  return results;
}

Values Tiler::tile(Operation *op, ValueRange totals) {
  b.setLoc(op->getLoc());
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return tile(generic, totals);
  Value result = op->getResult(0);
  Values operands = op->getOperands();
  operands[0] = getRows(operands[0]);
  if (auto scatter = dyn_cast<rt::ScatterOp>(op)) {
    operands[1] = getRows(operands[1]);
  } else if (auto product = dyn_cast<rt::GemmOp>(op)) {
    if (!reducesEdges(product)) {
      auto type = cast<RankedTensorType>(result.getType());
      return clone(b, op,
                   type.clone({ShapedType::kDynamic, type.getDimSize(1)}),
                   operands)
          ->getResults();
    }
    operands[1] = getRows(operands[1]);
  } else if (auto slice = dyn_cast<OffsetSizeAndStrideOpInterface>(op)) {
    SmallVector<OpFoldResult> sizes = slice.getMixedSizes();
    sizes.front() = b.materialize(count);
    if (isa<tensor::ExtractSliceOp>(op))
      return {tensor::ExtractSliceOp::create(b, operands[0],
                                             slice.getMixedOffsets(), sizes,
                                             slice.getMixedStrides())};
    auto type = cast<RankedTensorType>(op->getOperand(0).getType());
    SmallVector<int64_t> shape(type.getShape());
    shape.front() = ShapedType::kDynamic;
    Value source = b.cast(operands[0], type.clone(shape));
    return {tensor::InsertSliceOp::create(b, source, getRows(operands[1]),
                                          slice.getMixedOffsets(), sizes,
                                          slice.getMixedStrides())};
  } else {
    return {b.view(operands[0], replaceAt(b.getSizes(result), 0, count))};
  }
  return clone(b, op, result.getType(), operands)->getResults();
}

Value Tiler::insertRows(Value block, Value total) {
  Sizes sizes = replaceAt(b.getSizes(total), 0, count);
  // The verifier refuses an empty slice that starts at the end.
  if (llvm::is_contained(getStaticShape(sizes), 0))
    return total;
  Sizes offsets = replaceAt(Sizes(sizes.size(), 0), 0, begin);
  block = b.cast(block, getTensorType(sizes, getElementType(total)));
  SmallVector<OpFoldResult> mixedOffsets = b.getMixed(offsets);
  SmallVector<OpFoldResult> mixedSizes = b.getMixed(sizes);
  return tensor::InsertSliceOp::create(b, block, total, mixedOffsets,
                                       mixedSizes,
                                       b.getMixed(Sizes(sizes.size(), 1)));
}

static Combiner getCombinerOf(Operation *sink) {
  auto scatter = dyn_cast<rt::ScatterOp>(sink);
  return scatter ? getCombinerOfKind(scatter.getKind()) : Combiner::Sum;
}

Values Tiler::advance(Operation *sink, ValueRange totals) {
  Values results = tile(sink, totals);
  auto product = dyn_cast<rt::GemmOp>(sink);
  if (isa<linalg::GenericOp>(sink))
    return results;
  if (product && !reducesEdges(product))
    return {insertRows(results[0], totals[0])};
  Value total = b.generate(b.getSizes(totals[0]), [&](Exprs i) {
    return combine(getCombinerOf(sink), b.at(totals[0], i),
                   b.at(results[0], i));
  });
  return {b.cast(total, totals[0].getType())};
}

/// What `sink` has computed before the first block.
static Values buildTotals(Emitter &b, Operation *sink) {
  if (auto generic = dyn_cast<linalg::GenericOp>(sink))
    return generic.getOutputs();
  Value result = sink->getResult(0);
  auto scatter = dyn_cast<rt::ScatterOp>(sink);
  Sizes sizes = b.getSizes(result);
  Value total = scatter || reducesEdges(cast<rt::GemmOp>(sink))
                    ? b.fill(sizes, getElementType(result),
                             getNeutral(getCombinerOf(sink)))
                    : b.empty(sizes, getElementType(result));
  return {b.cast(total, result.getType())};
}

/// Whether `op` is stored, and is or evaluates an op that needs memory for
/// recomputed rows.
bool BlockLoops::isSink(Operation *op) {
  llvm::SmallSetVector<Operation *, 4> found;
  for (OpOperand &operand : op->getOpOperands())
    if (values.isRecomputed(operand.get()) && values.readsByRows(operand))
      found.insert_range(sources.lookup(operand.get().getDefiningOp()));
  if (needsMemory(op) ? !found.empty() || values.isAbsorbed(op)
                      : isRowGather(op))
    found.insert(op);
  if (found.empty())
    return false;
  sources[op] = found;
  return !values.isAbsorbed(op) && !isOpTriviallyDead(op) &&
         llvm::any_of(found, needsMemory);
}

static bool findsExtremum(Operation *sink) {
  if (isa<rt::ScatterOp>(sink))
    return getCombinerOf(sink) != Combiner::Sum;
  auto generic = dyn_cast<linalg::GenericOp>(sink);
  return generic && generic.getNumReductionLoops() &&
         !isa_and_present<arith::AddFOp>(getCombiner(generic, 0));
}

Expr BlockLoops::getBlockLength(Emitter &b, const Batch &sinks, Expr numEdges) {
  Expr nodes = 0;
  bool isCompared = false;
  for (Operation *sink : sinks) {
    if (auto scatter = dyn_cast<rt::ScatterOp>(sink))
      nodes = max(nodes, b.wrap(scatter.getSize()));
    for (Operation *source : sources[sink]) {
      for (auto read : collect<rt::ReadOp>(source))
        nodes = max(nodes, b.getSize(read->getOperand(0), 0));
      if (findsExtremum(sink))
        compared.insert(source);
      isCompared |= compared.contains(source);
    }
  }
  Expr length = max(policy::kBlockEdgesPerNode * nodes, policy::kMinBlockEdges);
  if (isCompared) {
    if (!comparedLength)
      comparedLength = b.materialize(length);
    length = b.wrap(comparedLength);
  }
  return max(length, ceilDiv(numEdges, policy::kMaxEdgeBlocks));
}

Operation *BlockLoops::buildLoop(const Batch &sinks) {
  Emitter b(sinks.back());
  Operation *product = *llvm::find_if(sources[sinks.back()], needsMemory);
  Expr numEdges = b.getSize(product->getOperand(0), 0);
  Expr length = getBlockLength(b, sinks, numEdges);
  Values totals;
  for (Operation *sink : sinks)
    llvm::append_range(totals, buildTotals(b, sink));
  Values bounds = b.materializeIndices({0, ceilDiv(numEdges, length), 1});
  auto loop = scf::ForOp::create(b, bounds[0], bounds[1], bounds[2], totals);

  b.setInsertionPointToStart(loop.getBody());
  Expr begin = b.wrap(loop.getInductionVar()) * length;
  Tiler tiler(b, values, begin, min(length, numEdges - begin));
  Values next;
  for (Operation *sink : sinks) {
    size_t first = next.size(), count = sink->getNumResults();
    llvm::append_range(
        next,
        tiler.advance(
            sink, ValueRange(loop.getRegionIterArgs()).slice(first, count)));
    sink->replaceAllUsesWith(loop.getResults().slice(first, count));
  }
  scf::YieldOp::create(b, next);
  return loop;
}

DenseSet<Operation *> BlockLoops::build() {
  DenseMap<Operation *, Batch> batches = formBatches(
      block, [&](Operation *op) { return isSink(op); },
      [&](const Batch &batch, Operation *op) {
        // Ops that evaluate the same tensor have as many edges.
        return llvm::any_of(sources[op], [&](Operation *source) {
          return llvm::any_of(batch, [&](Operation *other) {
            return sources[other].contains(source);
          });
        });
      });
  DenseSet<Operation *> loops;
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block)))
    if (auto batch = batches.find(op); batch != batches.end())
      loops.insert(buildLoop(batch->second));
  return loops;
}

/// Whether `block` works on edges: it gathers rows by two lists, or reduces by
/// one that it has not gathered by. An MLP on the rows of one lookup, whose
/// gradient scatters by the same list, has no more rows than its batch. So
/// computing them again would not pay.
static bool hasEdges(Block &block) {
  DenseSet<Value> rowLists, readLists;
  for (Operation &op : block) {
    if (isRowGather(&op))
      rowLists.insert(op.getOperand(0));
    if (isa<linalg::GenericOp>(op) && !collect<rt::ReadOp>(&op).empty())
      readLists.insert_range(op.getOperands());
    auto scatter = dyn_cast<rt::ScatterOp>(op);
    if (rowLists.size() > 1 ||
        (scatter && !readLists.contains(scatter.getIndices())))
      return true;
  }
  return false;
}

DenseSet<Operation *> buildEdgeBlocks(Block &block, const EqualSizes &sizes) {
  if (!hasEdges(block) ||
      llvm::none_of(llvm::make_pointer_range(block), needsMemory))
    return {};
  DenseSet<Operation *> loops = BlockLoops(block, sizes).build();
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
  return loops;
}

/// The key is the block and then the index, so each block's slots are a run.
/// Indices outside the groups get one more group in their block.
static void hoist(rt::GroupOp group, Value list, scf::ForOp loop,
                  Value length) {
  Emitter b(group);
  b.setInsertionPoint(loop);
  Expr size = b.wrap(group.getSize()), stride = size + 1;
  Value keys = b.generate(b.getSizes(list), [&](Exprs i) {
    Expr index = convert(b, b.at(list, i), b.getIndexType());
    return convert(b,
                   i[0] / b.wrap(length) * stride +
                       select(index >= 0 && index < size, index, size),
                   b.getI64Type());
  });
  auto whole = rt::GroupOp::create(
      b, group->getResultTypes(), keys,
      b.materialize(b.wrap(loop.getUpperBound()) * stride), /*sorted=*/false);

  b.setInsertionPoint(group);
  Expr block = b.wrap(loop.getInductionVar()), begin = block * b.wrap(length);
  auto getRun = [&](Value all, Expr first, Expr count) {
    Value run = b.generate(count, [&](Exprs i) {
      return b.read(all, first + i[0]) - convert(b, begin, b.getI32Type());
    });
    return b.cast(run, all.getType());
  };
  replaceOp(group,
            {getRun(whole.getOrder(), begin, b.getSize(group.getIndices(), 0)),
             getRun(whole.getOffsets(), block * stride, stride)});
}

void hoistGroupings(scf::ForOp loop) {
  auto isInvariant = [&](Value value) {
    return loop.isDefinedOutsideOfLoop(value) || getConstantIntValue(value);
  };
  for (auto group : llvm::to_vector(loop.getOps<rt::GroupOp>())) {
    auto slice = group.getIndices().getDefiningOp<tensor::ExtractSliceOp>();
    if (!slice || slice.getOffsets().empty())
      continue;
    auto begin = slice.getOffsets().front().getDefiningOp<arith::MulIOp>();
    if (begin && begin.getLhs() == loop.getInductionVar() &&
        isInvariant(slice.getSource()) && isInvariant(group.getSize()))
      hoist(group, slice.getSource(), loop, begin.getRhs());
  }
}

} // namespace sgrad
