//===- GpuBlocks.cpp - An edge program as a loop over blocks --------------===//

#include "Emitters.h"
#include "Policy.h"
#include "SegmentReduction.h"
#include "Tiler.h"

using namespace mlir;

namespace sgrad {
namespace {

class BlockTiler : public Tiler {
public:
  BlockTiler(Emitter &b, rt::EdgesOp op, scf::ForOp loop, Expr length)
      : Tiler(b, op, b.wrap(loop.getInductionVar()) * length, {}), loop(loop),
        length(length) {
    count = min(length, b.wrap(op.getCount()) - begin);
  }

  /// What `result` is after this block, given its `value` here.
  Value advance(const rt::EdgesResult &result, Value value, Value total);

private:
  Value load(Value tensor, bool isOptional) override {
    Expr exists = isOptional ? b.getSize(tensor, 0) > 0 : true;
    return b.slice(tensor, 0, select(exists, begin, 0),
                   select(exists, count, 0));
  }
  Value insert(Value rows, Value total, bool isOptional);
  Grouping getGroups(Value list, Value numNodes);

  scf::ForOp loop;
  Expr length;
};

} // namespace

Value BlockTiler::insert(Value rows, Value total, bool isOptional) {
  Expr exists = isOptional ? b.getSize(total, 0) > 0 : true;
  Sizes sizes = replaceAt(b.getSizes(total), 0, select(exists, count, 0));
  // The verifier refuses an empty slice that starts at the end.
  if (llvm::is_contained(getStaticShape(b.getSizes(total)), 0))
    return total;
  if (isOptional)
    rows = b.slice(rows, 0, 0, sizes.front());
  Sizes offsets =
      replaceAt(Sizes(sizes.size(), 0), 0, select(exists, begin, 0));
  rows = b.cast(rows, getTensorType(sizes, getElementType(total)));
  SmallVector<OpFoldResult> mixedOffsets = b.getMixed(offsets);
  SmallVector<OpFoldResult> mixedSizes = b.getMixed(sizes);
  return tensor::InsertSliceOp::create(b, rows, total, mixedOffsets, mixedSizes,
                                       b.getMixed(Sizes(sizes.size(), 1)));
}

/// This block's part of one sort before the loop, which other loops and later
/// calls can share. Its key is the block and then the node, and a negative
/// index gets one more group in its block.
Grouping BlockTiler::getGroups(Value list, Value numNodes) {
  OpBuilder::InsertPoint inside = b.saveInsertionPoint();
  b.setInsertionPoint(loop);
  Expr size = b.wrap(numNodes), stride = size + 1;
  Value keys = b.generate(b.getSizes(list), [&](Exprs i) {
    Expr node = convert(b, b.at(list, i), b.getIndexType());
    return convert(b,
                   i[0] / length * stride +
                       select(node >= 0 && node < size, node, size),
                   b.getI64Type());
  });
  Type type = getTensorType(Expr(), b.getI32Type());
  auto whole = rt::GroupOp::create(
      b, type, type, keys, b.materialize(b.wrap(loop.getUpperBound()) * stride),
      /*sorted=*/false);

  b.restoreInsertionPoint(inside);
  auto getRun = [&](Value all, Expr first, Expr runLength) {
    return b.generate(runLength, [&](Exprs i) {
      return b.read(all, first + i[0]) - convert(b, begin, b.getI32Type());
    });
  };
  return {load(list, /*isOptional=*/false),
          getRun(whole.getOrder(), begin, count),
          getRun(whole.getOffsets(), b.wrap(loop.getInductionVar()) * stride,
                 stride)};
}

Value BlockTiler::advance(const rt::EdgesResult &result, Value value,
                          Value total) {
  const rt::Side &side = result.side;
  if (!side.combines())
    return insert(value, total, side.kind == rt::Side::Optional);
  Sizes sizes =
      b.getSizes(loop.getTiedLoopInit(cast<BlockArgument>(total))->get());
  if (side.isNode()) {
    Value numNodes = result.type.isDynamicDim(0)
                         ? result.dynamicSizes.front()
                         : Emitter(loop).materialize(result.type.getDimSize(0));
    Grouping groups = getGroups(side.list, numNodes);
    auto getTerms = [&](Expr, Expr slot, Exprs inner) {
      return Sizes{b.read(value, join({groups.getPosition(b, slot), inner}))};
    };
    value = SegmentReduction{groups,
                             count,
                             sizes,
                             {{side.combiner, getElementType(total), sizes[0]}},
                             getTerms}
                .build(b, /*cuda=*/true)
                .front();
  }
  return b.cast(b.generate(sizes,
                           [&](Exprs i) {
                             return combine(side.combiner, b.at(total, i),
                                            b.at(value, i));
                           }),
                total.getType());
}

static Expr chooseBlockLength(Emitter &b, rt::EdgesOp op) {
  Expr nodes = 0;
  for (const rt::EdgesInput &input : op.describeInputs())
    if (input.side.isNode())
      nodes = max(nodes, b.getSize(input.tensor, 0));
  for (auto [result, value] :
       llvm::zip_equal(op.describeResults(), op.getResults()))
    if (result.side.isNode())
      nodes = max(nodes, b.getSize(value, 0));
  Expr limit = b.wrap(rt::MemoryLimitOp::create(b, b.getIndexType()));
  return max(
      max(policy::gpu::kBlockEdgesPerNode * nodes, policy::gpu::kMinBlockEdges),
      limit / policy::gpu::kLimitBytesPerBlockEdge);
}

Values emitBlocks(rt::EdgesOp op, Value &sharedLength) {
  Emitter b(op);
  if (!sharedLength)
    sharedLength = b.materialize(chooseBlockLength(b, op));
  Expr numEdges = b.wrap(op.getCount());
  Expr length =
      max(b.wrap(sharedLength), ceilDiv(numEdges, policy::gpu::kMaxEdgeBlocks));
  SmallVector<rt::EdgesResult> results = op.describeResults();
  Values totals;
  for (auto [result, value] : llvm::zip_equal(results, op.getResults())) {
    Sizes sizes = b.getSizes(value);
    Type element = getElementType(value);
    totals.push_back(
        b.cast(result.side.combines()
                   ? b.fill(sizes, element, getNeutral(result.side.combiner))
                   : b.empty(sizes, element),
               result.type));
  }
  Values bounds = b.materializeIndices({0, ceilDiv(numEdges, length), 1});
  auto loop = scf::ForOp::create(b, bounds[0], bounds[1], bounds[2], totals);

  b.setInsertionPointToStart(loop.getBody());
  BlockTiler tiler(b, op, loop, length);
  Values next = tiler.build();
  b.setLoc(op.getLoc());
  for (auto [result, value, total] :
       llvm::zip_equal(results, next, loop.getRegionIterArgs()))
    value = tiler.advance(result, value, total);
  scf::YieldOp::create(b, next);
  // The tiler has put the sizes of its tables just before the op.
  loop->moveBefore(op);
  return loop.getResults();
}

} // namespace sgrad
