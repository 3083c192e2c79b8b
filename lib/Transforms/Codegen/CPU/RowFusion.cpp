//===- RowFusion.cpp - One kernel for nests over the same rows ------------===//
//
// The kernel takes a block of rows through all the nests. Each nest keeps its
// own loops, so it vectorises and rounds as it would alone. A buffer that only
// these nests use shrinks to one block, on the stack.
//
//===----------------------------------------------------------------------===//

#include "RowFusion.h"
#include "Analysis/BufferAccesses.h"
#include "PassSupport.h"
#include "Policy.h"

#include "SparseGrad/Dialect/Rt/EdgeOps.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace sgrad {

static bool isWorthFusing(const RowGroup &group) {
  if (!group.hasFusion())
    return false;
  ArrayRef sizes = group.getNest(group.members.front()).sizes;
  std::optional<SmallVector<int64_t>> rows =
      getConstantIntValues(sizes.take_front(group.depth));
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
static void redirect(Emitter &b, const RowGroup &group, Operation *kernel,
                     Expr rowsPerBlock, scf::ForOp blocks) {
  unsigned depth = group.depth;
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
  bool prefetches = kernel->getParentOp()->hasAttr(rt::RtDialect::kTileAttr) &&
                    !blocks.getOps<scf::ForOp>().empty() &&
                    llvm::none_of(*kernel->getBlock(), [](Operation &op) {
                      return isa<rt::GemmOp, rt::PackedGemmOp>(op);
                    });
  for (auto &[root, ops] : accesses) {
    b.setInsertionPoint(kernel);
    Type element = getElementType(root);
    RowGroup::Use use = group.uses.lookup(root);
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

static void fuse(const RowGroup &group) {
  ArrayRef<Operation *> members = group.members;
  unsigned depth = group.depth;
  Operation *heaviest = *llvm::max_element(members, [](auto lhs, auto rhs) {
    return collect(lhs).size() < collect(rhs).size();
  });
  Emitter b(heaviest->getLoc(), members.back());
  // Nests that meet only in a `read` may differ in their numbers of rows.
  Sizes counts, tasksPerRow;
  Expr numRows = 0, width = 1, work = 0;
  for (Operation *member : members) {
    auto kernel = cast<rt::ParallelOp>(member);
    auto sizes =
        llvm::map_to_vector(group.getNest(member).sizes,
                            [&](auto size) { return b.wrapMixed(size); });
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
  redirect(b, group, fused, rowsPerBlock, blocks);
}

void fuseRows(Operation *root, RowNests nests) {
  // Erased only at the end, so that no new op has the address of a nest.
  SmallVector<Operation *> fused;
  for (rt::ParallelOp seed : collect<rt::ParallelOp>(root)) {
    RowGroup group(nests, seed);
    if (!isWorthFusing(group))
      continue;
    fuse(group);
    for (Operation *member : group.members)
      nests.erase(member);
    fused.append(group.members);
  }
  for (Operation *emptied : fused)
    emptied->erase();
}

} // namespace sgrad
