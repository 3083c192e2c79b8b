//===- RowFusion.cpp - One kernel for nests over the same rows ------------===//
//
// A softmax, a layer norm or a loss alternates between reductions along rows
// and elementwise ops, and each of those would be a pass over memory. Here they
// become one kernel, which takes a block of rows through all of them. Each nest
// keeps its own loops, so it vectorises and rounds as it would alone. A buffer
// that only these nests use shrinks to one block, on the stack.
//
//===----------------------------------------------------------------------===//

#include "RowFusion.h"
#include "Analysis/BufferAccesses.h"
#include "PassSupport.h"
#include "Policy.h"
#include "RowPrefetcher.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/EdgeOps.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace sgrad {

//===----------------------------------------------------------------------===//
// Nests
//===----------------------------------------------------------------------===//

/// The greatest depth at which a row of `memref` is that row of its root.
static unsigned getSharedDepth(Value memref) {
  memref = skipBufferCasts(memref);
  if (!isView(memref.getDefiningOp()))
    return getRank(memref);
  auto getWidth = [](Value value) -> int64_t {
    ArrayRef<int64_t> shape = cast<MemRefType>(value.getType()).getShape();
    return shape.empty() || ShapedType::isDynamicShape(shape.drop_front())
               ? 0
               : ShapedType::getNumElements(shape.drop_front());
  };
  auto reshape = memref.getDefiningOp<memref::ReinterpretCastOp>();
  return reshape && getWidth(memref) &&
         getWidth(memref) == getWidth(reshape.getSource()) &&
         getSharedDepth(reshape.getSource());
}

RowNest::RowNest(linalg::LinalgOp op) {
  AffineMap output = op.getIndexingMapsArray().back();
  ArrayRef<AffineExpr> rows =
      output.getResults().take_while(llvm::IsaPred<AffineDimExpr>);
  Emitter b(op);
  Sizes loopSizes = getLoopSizes(b, op), ordered;
  // A dimension that a reduction has kept makes no more rows.
  while (op.getNumReductionLoops() && rows.size() > 1 &&
         loopSizes[cast<AffineDimExpr>(rows.back()).getPosition()].is(1))
    rows = rows.drop_back();
  depth = rows.size();
  for (AffineExpr loop : rows)
    ordered.push_back(loopSizes[cast<AffineDimExpr>(loop).getPosition()]);
  reduces = false;
  for (auto [loop, size] : llvm::enumerate(loopSizes)) {
    if (!llvm::is_contained(rows, b.getAffineDimExpr(loop)))
      ordered.push_back(size);
    reduces |= !output.isFunctionOfDim(loop) && !size.is(1);
  }
  sizes = b.getMixed(ordered);

  auto note = [&](Value memref, unsigned own) {
    unsigned &known = depths.try_emplace(getRoot(memref), own).first->second;
    known = std::min({known, own, getSharedDepth(memref)});
  };
  for (OpOperand &operand : op->getOpOperands()) {
    if (op.isScalar(&operand))
      continue;
    ArrayRef<AffineExpr> subscripts =
        op.getMatchingIndexingMap(&operand).getResults();
    note(operand.get(), std::mismatch(rows.begin(), rows.end(),
                                      subscripts.begin(), subscripts.end())
                                .first -
                            rows.begin());
  }
  for (Operation *access : collect(op)) {
    if (!isa<rt::ReadOp, memref::LoadOp>(access))
      continue;
    Value memref = access->getOperand(0);
    ValueRange indices = access->getOperands().take_back(getRank(memref));
    auto first =
        indices.empty() ? nullptr : indices[0].getDefiningOp<linalg::IndexOp>();
    // Its other sizes need not be those of the loops.
    note(memref,
         first && depth && b.getAffineDimExpr(first.getDim()) == rows[0]);
    // To prefetch a gathered row, the kernel reads ahead in the list.
    if (rt::ReadOp pick = findRowPick(access))
      note(pick.getX(), 0);
  }
}

//===----------------------------------------------------------------------===//
// Groups
//===----------------------------------------------------------------------===//

namespace {

/// Kernels that will run as one, where the last of them is.
class RowGroup {
public:
  explicit RowGroup(const RowNests &nests) : nests(nests) {}

  /// Adds `kernel` if it shares rows with the members, and needs no others.
  bool join(Operation *kernel);
  /// Whether the members may wait until after `op`.
  bool canPass(Operation *op) const;
  bool isWorthFusing() const;
  void fuse();

  SmallVector<Operation *> members;

private:
  struct Use {
    unsigned depth;
    bool isWritten;
  };

  const RowNest &getNest(Operation *kernel) const {
    return nests.find(kernel)->second;
  }
  void redirect(Emitter &b, Operation *kernel, Expr rowsPerBlock,
                scf::ForOp blocks) const;

  const RowNests &nests;
  llvm::MapVector<Value, Use> uses;
  unsigned depth = UINT_MAX;
  /// That of the deepest reduction. With less, there would be too few rows.
  unsigned leastDepth = 0;
};

} // namespace

static bool isInTile(Operation *kernel) {
  return kernel->getParentOp()->hasAttr(rt::RtDialect::kTileAttr);
}

bool RowGroup::join(Operation *kernel) {
  if (!nests.contains(kernel))
    return false;
  const RowNest &nest = getNest(kernel);
  unsigned newDepth = std::min(depth, nest.depth);
  unsigned least = std::max(leastDepth, nest.reduces ? nest.depth : 0);
  // Within a tile, all nests have the same rows.
  bool sharesRows = members.empty() || isInTile(kernel);
  BufferAccesses accesses = getAccesses(kernel);
  for (auto [root, writes] : accesses) {
    if (writes && !isUnaliased(root, kernel))
      return false;
    const auto *use = uses.find(root);
    if (use == uses.end())
      continue;
    unsigned shared = std::min(use->second.depth, nest.depths.lookup(root));
    if (writes || use->second.isWritten)
      newDepth = std::min(newDepth, shared);
    sharesRows |= shared > 0;
  }
  if (!sharesRows || newDepth < std::max(least, 1u))
    return false;

  for (auto [root, writes] : accesses) {
    Use &use = uses.insert({root, {UINT_MAX, false}}).first->second;
    use = {std::min(use.depth, nest.depths.lookup(root)),
           use.isWritten || writes};
  }
  members.push_back(kernel);
  depth = newDepth;
  leastDepth = least;
  return true;
}

bool RowGroup::canPass(Operation *op) const {
  if (isView(op) || isa<memref::AllocOp, memref::DimOp>(op))
    return true;
  if (op->hasTrait<OpTrait::IsTerminator>() ||
      llvm::any_of(op->getResultTypes(), llvm::IsaPred<MemRefType>) ||
      !(isMemoryEffectFree(op) ||
        isa<rt::CheckOp, rt::CheckRangeOp, rt::ParallelOp, memref::LoadOp>(op)))
    return false;
  return llvm::all_of(getAccesses(op), [&](std::pair<Value, bool> access) {
    auto [root, writes] = access;
    return writes ? !uses.contains(root) && isUnaliased(root, op)
                  : !uses.lookup(root).isWritten;
  });
}

bool RowGroup::isWorthFusing() const {
  if (members.size() < 2 || !leastDepth)
    return false;
  std::optional<SmallVector<int64_t>> rows = getConstantIntValues(
      ArrayRef(getNest(members.front()).sizes).take_front(depth));
  return !rows ||
         ShapedType::getNumElements(*rows) >= policy::cpu::kMinFusedRows;
}

/// Has each loop of a block first prefetch its share of the next block of
/// `buffer`, whose rows have `width` elements.
static void prefetchNextBlock(Emitter &b, Value buffer, Expr width,
                              scf::ForOp blocks) {
  constexpr int64_t kLineBits = 512;
  auto loops = llvm::to_vector(blocks.getOps<scf::ForOp>());
  int64_t line = kLineBits / std::max(getBitWidth(getElementType(buffer)), 8u);
  int64_t lines = policy::cpu::kRowBlockElements / line;
  b.setInsertionPointToStart(blocks.getBody());
  Expr next =
      (b.wrap(blocks.getInductionVar()) + b.wrap(blocks.getStep())) * width;
  for (int64_t k = 0; k < lines; ++k) {
    b.setInsertionPoint(loops[k * loops.size() / lines]);
    memref::PrefetchOp::create(b, buffer, b.materialize(next + k * line),
                               /*isWrite=*/false, /*localityHint=*/3,
                               /*isDataCache=*/true);
  }
}

/// Has the loads and stores in `blocks` use one view of each buffer, since a
/// kernel's parameters must not alias, or else a block on the stack.
void RowGroup::redirect(Emitter &b, Operation *kernel, Expr rowsPerBlock,
                        scf::ForOp blocks) const {
  int64_t stackBytes = 32 << 10;
  llvm::MapVector<Value, SmallVector<Operation *>> accesses;
  auto getMemref = [](Operation *access) -> OpOperand & {
    return access->getOpOperand(isa<memref::StoreOp>(access));
  };
  for (Operation *op : collect(blocks))
    if (isa<memref::LoadOp, memref::PrefetchOp, memref::StoreOp>(op))
      accesses[getRoot(getMemref(op).get())].push_back(op);

  // Of a norm's many loops, the first would wait for memory and the others
  // leave it idle. A tile that has products lets those prefetch.
  bool prefetches = isInTile(kernel) && !blocks.getOps<scf::ForOp>().empty() &&
                    llvm::none_of(*kernel->getBlock(), [](Operation &op) {
                      return isa<rt::GemmOp, rt::PackedGemmOp>(op);
                    });
  for (auto &[root, ops] : accesses) {
    b.setInsertionPoint(kernel);
    Type element = getElementType(root);
    Use use = uses.lookup(root);
    Sizes sizes = b.getSizes(root);
    bool isTemporary = root.getDefiningOp<memref::AllocOp>() && use.isWritten &&
                       use.depth >= depth &&
                       allUsers(root, [&](Operation *user) {
                         return blocks->isAncestor(user);
                       });
    Expr width = isTemporary ? product(Exprs(sizes).drop_front(depth)) : 0;
    Expr fits = width * rowsPerBlock <= policy::cpu::kRowBlockElements;
    int64_t length = (width * rowsPerBlock)
                         .getInteger()
                         .value_or(policy::cpu::kRowBlockElements);
    int64_t bytes = length * llvm::divideCeil(getBitWidth(element), 8);
    Value row;
    Expr shift = 0;
    if (!isTemporary || fits.is(false) || bytes > stackBytes) {
      row = FlatBuffer::flatten(b, root);
      if (prefetches && use.depth >= depth)
        prefetchNextBlock(b, row, product(Exprs(sizes).drop_front(depth)),
                          blocks);
    } else {
      stackBytes -= bytes;
      // Rows that are longer than a block stay in memory.
      Value spill = FlatBuffer::flatten(
          b, memref::AllocOp::create(
                 b, b.getMixed(select(fits, 0, product(sizes))), element));
      b.setInsertionPoint(blocks);
      row = memref::CastOp::create(
          b, spill.getType(),
          memref::AllocaOp::create(b, MemRefType::get(length, element),
                                   b.getI64IntegerAttr(64)));
      row = b.createOrFold<arith::SelectOp>(b.materialize(fits), row, spill);
      b.setInsertionPointToStart(blocks.getBody());
      shift = select(fits, b.wrap(blocks.getInductionVar()) * width, 0);
    }
    for (Operation *op : ops) {
      b.setInsertionPoint(op);
      OpOperand &position = op->getOpOperands().back();
      getMemref(op).set(row);
      position.set(b.materialize(b.wrap(position.get()) - shift));
    }
  }
}

void RowGroup::fuse() {
  Operation *heaviest = *llvm::max_element(members, [](auto lhs, auto rhs) {
    return collect(lhs).size() < collect(rhs).size();
  });
  Emitter b(heaviest->getLoc(), members.back());
  // Nests that meet only in a `read` may differ in their numbers of rows.
  Sizes counts, tasksPerRow;
  Expr numRows = 0, width = 1, work = 0;
  for (Operation *member : members) {
    auto kernel = cast<rt::ParallelOp>(member);
    auto sizes = llvm::map_to_vector(
        getNest(member).sizes, [&](auto size) { return b.wrapMixed(size); });
    counts.push_back(product(Exprs(sizes).take_front(depth)));
    tasksPerRow.push_back(b.wrap(kernel.getTasks()) / max(counts.back(), 1));
    numRows = max(numRows, select(tasksPerRow.back() > 0, counts.back(), 0));
    width = max(width, product(Exprs(sizes).drop_front(depth)));
    work = work + b.wrap(kernel.getWork());
  }
  Expr rowsPerBlock = max(policy::cpu::kRowBlockElements / width, 1);
  Values operands = b.materializeIndices({numRows, work});
  auto fused = rt::ParallelOp::create(b, operands[0], operands[1]);
  Type index = b.getIndexType();
  Block *body = b.createBlock(&fused.getRegion(), {}, {index, index},
                              {b.getLoc(), b.getLoc()});
  auto blocks =
      scf::ForOp::create(b, body->getArgument(0), body->getArgument(1),
                         b.materialize(rowsPerBlock));

  Operation *yield = blocks.getBody()->getTerminator();
  b.setInsertionPoint(yield);
  Expr begin = b.wrap(blocks.getInductionVar());
  Sizes bounds{begin, min(begin + rowsPerBlock, b.wrap(body->getArgument(1)))};
  for (auto [member, count, tasks] : llvm::zip(members, counts, tasksPerRow)) {
    Block &own = member->getRegion(0).front();
    for (auto [argument, bound] : llvm::zip(own.getArguments(), bounds))
      argument.replaceAllUsesWith(b.materialize(min(bound, count) * tasks));
    yield->getBlock()->getOperations().splice(yield->getIterator(),
                                              own.getOperations());
  }
  redirect(b, fused, rowsPerBlock, blocks);
}

void fuseRows(Operation *root, RowNests nests) {
  // Erased only at the end, so that no new op has the address of a nest.
  SmallVector<Operation *> fused;
  for (rt::ParallelOp seed : collect<rt::ParallelOp>(root)) {
    RowGroup group(nests);
    if (!group.join(seed))
      continue;
    Operation *op = seed->getNextNode();
    for (size_t distance = 0;
         distance < policy::cpu::kMaxFusionDistance &&
         group.members.size() < policy::cpu::kMaxFusedNests &&
         (group.join(op) || group.canPass(op));
         ++distance)
      op = op->getNextNode();
    if (!group.isWorthFusing())
      continue;
    group.fuse();
    for (Operation *member : group.members)
      nests.erase(member);
    fused.append(group.members);
  }
  for (Operation *emptied : fused)
    emptied->erase();
}

} // namespace sgrad
