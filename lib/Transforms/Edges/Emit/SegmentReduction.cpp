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

/// Tensors of `sizes` whose row i reduces the terms `getRange(i)`.
static Values reduceRanges(Emitter &b, Exprs sizes,
                           ArrayRef<SegmentReduction::Output> outputs,
                           function_ref<TermRange(Expr)> getRange) {
  Values neutral;
  for (const SegmentReduction::Output &output : outputs)
    neutral.push_back(
        b.materialize(getNeutral(output.combiner), output.element));
  return b.scan(sizes, {}, neutral, [&](Exprs i, Exprs, Exprs) {
    TermRange range = getRange(i.front());
    Values bounds = b.materializeIndices({range.begin, range.end, 1});
    auto loop = scf::ForOp::create(b, bounds[0], bounds[1], bounds[2], neutral);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(loop.getBody());
    Values next;
    for (auto [output, total, term] : llvm::zip_equal(
             outputs, loop.getRegionIterArgs(),
             range.getTerms(b.wrap(loop.getInductionVar()), i.drop_front())))
      next.push_back(b.materialize(
          combine(output.combiner, b.wrap(total), term), output.element));
    scf::YieldOp::create(b, next);
    return b.wrap(loop.getResults());
  });
}

Values SegmentReduction::build(Emitter &b) const {
  Expr numGroups = sizes.front();
  Expr chunkSlots = max(ceilDiv(numSlots, max(numGroups, policy::kFewChunks)),
                        policy::kMinChunkEdges);
  Expr numChunks =
      select(numSlots > 2 * chunkSlots, ceilDiv(numSlots, chunkSlots), 0);
  // The first chunk that is not part of the own task of a group that starts at
  // the slot `begin`.
  auto getFirstChunk = [&](Expr begin) { return begin / chunkSlots + 2; };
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

  // A row for each group, and then one for each chunk.
  Values partials = reduceRanges(
      b, replaceAt(sizes, 0, numGroups + numChunks), outputs,
      [&](Expr task) -> TermRange {
        Expr isOwn = task < numGroups, chunk = task - numGroups;
        Group group = findGroup(chunk, isOwn, task);
        Expr first = getFirstChunk(group.begin);
        Expr last = select(isOwn, first, select(chunk < first, 0, chunk + 1));
        return {select(isOwn, group.begin, chunk * chunkSlots),
                min(group.end, last * chunkSlots),
                [this, group](Expr slot, Exprs inner) {
                  return getTerms(group.index, slot, inner);
                }};
      });

  // At each group's first chunk, the total of all its chunks.
  SmallVector<Output> wide = outputs;
  for (Output &output : wide)
    if (output.combiner == Combiner::Sum && output.element.isFloat())
      output.element = b.getF64Type();
  Values rests = reduceRanges(
      b, replaceAt(sizes, 0, numChunks), wide, [&](Expr chunk) -> TermRange {
        Group group = findGroup(chunk, false, 0);
        return {chunk,
                select(chunk == getFirstChunk(group.begin),
                       ceilDiv(group.end, chunkSlots), 0),
                [&](Expr other, Exprs inner) {
                  return llvm::map_to_vector<4>(partials, [&](Value partial) {
                    return b.read(partial, join({numGroups + other, inner}));
                  });
                }};
      });

  Values results;
  for (size_t k : llvm::seq(outputs.size())) {
    const Output &output = outputs[k];
    results.push_back(
        b.generate(replaceAt(sizes, 0, output.numRows), [&](Exprs i) {
          // A needless guard would keep the row's loads in the inner loop.
          Expr isGroup = output.numRows == numGroups || i[0] < numGroups;
          Expr first = getFirstChunk(groups.getBegin(b, i[0], isGroup));
          Expr isLong =
              first * chunkSlots < groups.getBegin(b, i[0] + 1, isGroup);
          Expr own = select(isGroup, b.read(partials[k], i, isGroup),
                            getNeutral(output.combiner));
          Expr rest =
              like(own, b.read(rests[k], replaceAt(i, 0, first), isLong));
          return select(isLong, combine(output.combiner, own, rest), own);
        }));
  }
  return results;
}

} // namespace sgrad
