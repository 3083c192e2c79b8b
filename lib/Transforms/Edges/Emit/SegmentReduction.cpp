//===- SegmentReduction.cpp - Reduces slices group by group ---------------===//

#include "SegmentReduction.h"
#include "Policy.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace sgrad {

namespace {
/// The terms of one task.
struct TermRange {
  Expr begin, end;
  std::function<Sizes(Expr term, Exprs inner)> getTerms;
};
} // namespace

using Outputs = ArrayRef<SegmentReduction::Output>;

static Values buildNeutral(Emitter &b, Outputs outputs) {
  return llvm::map_to_vector(outputs, [&](const auto &output) {
    return b.materialize(getNeutral(output.combiner), output.element);
  });
}

/// Inside a formula, reduces the elements `inner` of the terms in `range`.
static Sizes reduceRange(Emitter &b, Outputs outputs, ValueRange neutral,
                         const TermRange &range, Exprs inner) {
  Values bounds = b.materializeIndices({range.begin, range.end, 1});
  auto loop = scf::ForOp::create(b, bounds[0], bounds[1], bounds[2], neutral);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  Values next;
  for (auto [output, total, term] :
       llvm::zip_equal(outputs, loop.getRegionIterArgs(),
                       range.getTerms(b.wrap(loop.getInductionVar()), inner)))
    next.push_back(b.materialize(combine(output.combiner, b.wrap(total), term),
                                 output.element));
  scf::YieldOp::create(b, next);
  return b.wrap(loop.getResults());
}

/// Tensors of `sizes` whose row i reduces the terms `getRange(i)`.
static Values reduceRanges(Emitter &b, Exprs sizes, Outputs outputs,
                           function_ref<TermRange(Expr)> getRange) {
  Values neutral = buildNeutral(b, outputs);
  return b.scan(sizes, {}, neutral, [&](Exprs i, Exprs, Exprs) {
    return reduceRange(b, outputs, neutral, getRange(i.front()),
                       i.drop_front());
  });
}

static Expr ceilLog2(Emitter &b, Expr x) {
  if (std::optional<int64_t> known = x.getInteger())
    return llvm::Log2_64_Ceil(*known);
  Value zeros = math::CountLeadingZerosOp::create(
      b, b.materialize(x - 1, b.getI64Type()));
  return 64 - convert(b, b.wrap(zeros), b.getIndexType());
}

Values SegmentReduction::build(Emitter &b, bool cuda) const {
  Expr numGroups = sizes.front();
  // A power of two, since each task divides by it.
  Expr shift = ceilLog2(
      b, max(ceilDiv(numSlots, max(numGroups, policy::kFewChunks)),
             cuda ? policy::gpu::kMinChunkEdges : policy::cpu::kMinChunkEdges));
  Expr chunkSlots = b.wrap(
      b.createOrFold<arith::ShLIOp>(b.materialize(1), b.materialize(shift)));
  auto getChunk = [&](Expr slot) {
    return b.wrap(b.createOrFold<arith::ShRSIOp>(b.materialize(slot),
                                                 b.materialize(shift)));
  };
  Expr numChunks =
      select(numSlots > 2 * chunkSlots, ceilDiv(numSlots, chunkSlots), 0);
  // The first chunk that is not part of the own task of a group that starts at
  // the slot `begin`.
  auto getFirstChunk = [&](Expr begin) { return getChunk(begin) + 2; };
  // The group that holds the start of each chunk, or -1 past the last group.
  // With these, the kernels need the listed indices no more.
  Value holders = b.generate(numChunks, [&](Exprs chunk) {
    Expr slot = chunk[0] * chunkSlots;
    Expr isInside = slot < groups.getBegin(b, numGroups);
    return select(isInside, groups.getIndex(b, slot, isInside), -1);
  });
  struct Group {
    Expr index, begin, end;
  };
  // The group `own` if `isOwn`, or else the holder of `chunk`.
  auto findGroup = [&](Expr chunk, Expr isOwn, Expr own) -> Group {
    Expr holder = b.read(holders, chunk, !isOwn);
    Expr isInside = !isOwn && holder >= 0;
    Expr index = select(isOwn, own, max(holder, 0));
    return {index, groups.getBegin(b, index, isOwn || isInside),
            groups.getBegin(b, index + 1, isOwn || isInside)};
  };

  // A row for each chunk, and then one for each group. The long tasks then
  // start first.
  Values partials = reduceRanges(
      b, replaceAt(sizes, 0, numChunks + numGroups), outputs,
      [&](Expr task) -> TermRange {
        Expr isOwn = task >= numChunks, chunk = task;
        Group group = findGroup(chunk, isOwn, task - numChunks);
        Expr first = getFirstChunk(group.begin);
        Expr last = select(isOwn, first, select(chunk < first, 0, chunk + 1));
        return {select(isOwn, group.begin, chunk * chunkSlots),
                min(group.end, last * chunkSlots),
                [this, group](Expr slot, Exprs inner) {
                  return getTerms(group.index, slot, inner);
                }};
      });

  SmallVector<Output> wide = outputs;
  for (Output &output : wide)
    if (output.combiner == Combiner::Sum && output.element.isFloat())
      output.element = b.getF64Type();
  auto readChunks = [&](ValueRange tensors) {
    return [&b, tensors](Expr chunk, Exprs inner) {
      return llvm::map_to_vector<4>(tensors, [&](Value partial) {
        return b.read(partial, join({chunk, inner}));
      });
    };
  };
  // At each group's first chunk, the total of all its chunks. A GPU spares this
  // launch, but on a CPU a loop in the last pass would stop it from
  // vectorising.
  Values rests;
  if (!cuda)
    rests = reduceRanges(b, replaceAt(sizes, 0, numChunks), wide,
                         [&](Expr chunk) -> TermRange {
                           Group group = findGroup(chunk, false, 0);
                           return {chunk,
                                   select(chunk == getFirstChunk(group.begin),
                                          getChunk(group.end - 1) + 1, 0),
                                   readChunks(partials)};
                         });

  Values results;
  for (size_t k : llvm::seq(outputs.size())) {
    const Output &output = outputs[k];
    results.push_back(
        b.generate(replaceAt(sizes, 0, output.numRows), [&](Exprs i) {
          // A needless guard would keep the row's loads in the inner loop.
          Expr isGroup = output.numRows == numGroups || i[0] < numGroups;
          Expr first = getFirstChunk(groups.getBegin(b, i[0], isGroup));
          Expr end = groups.getBegin(b, i[0] + 1, isGroup);
          Expr isLong = first * chunkSlots < end;
          Expr own = select(
              isGroup,
              b.read(partials[k], replaceAt(i, 0, numChunks + i[0]), isGroup),
              getNeutral(output.combiner));
          Expr rest = cuda ? reduceRange(b, wide[k], buildNeutral(b, wide[k]),
                                         {first, getChunk(end - 1) + 1,
                                          readChunks(ArrayRef(partials[k]))},
                                         i.drop_front())[0]
                           : b.read(rests[k], replaceAt(i, 0, first), isLong);
          return select(isLong, combine(output.combiner, own, like(own, rest)),
                        own);
        }));
  }
  return results;
}

} // namespace sgrad
