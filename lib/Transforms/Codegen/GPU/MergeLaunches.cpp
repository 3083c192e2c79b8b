//===- MergeLaunches.cpp - Independent kernels in one launch --------------===//

#include "Analysis/BufferAccesses.h"
#include "PassSupport.h"
#include "Policy.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <deque>

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_MERGELAUNCHESPASS
#include "SparseGrad/Transforms/Passes.h.inc"

namespace {

/// Kernels of which none writes what another touches.
struct Launch {
  bool conflictsWith(const BufferAccesses &others) const {
    return llvm::any_of(others, [&](std::pair<Value, bool> access) {
      auto [root, writes] = access;
      return writes ? accesses.contains(root) : accesses.lookup(root);
    });
  }
  void build(Operation *before) const;

  SmallVector<rt::ParallelOp> kernels;
  BufferAccesses accesses;
};

/// The launches of one block that have not been built yet, in their order.
class Backlog {
public:
  void visit(Operation *op);

private:
  /// How many launches must come before an op with `accesses`.
  size_t countNeeded(const BufferAccesses &accesses) const;
  void add(rt::ParallelOp kernel, const BufferAccesses &accesses);
  void flush(size_t count, Operation *before);

  std::deque<Launch> launches;
};

} // namespace

/// Runs `task` of the one of `kernels` that has it, by a binary search.
static void dispatch(Emitter &b, Expr task, ArrayRef<rt::ParallelOp> kernels,
                     Exprs firsts) {
  if (size_t half = kernels.size() / 2) {
    auto branch = scf::IfOp::create(b, b.materialize(task < firsts[half]),
                                    /*withElseRegion=*/true);
    b.setInsertionPointToStart(branch.thenBlock());
    dispatch(b, task, kernels.take_front(half), firsts.take_front(half));
    b.setInsertionPointToStart(branch.elseBlock());
    return dispatch(b, task, kernels.drop_front(half), firsts.drop_front(half));
  }
  rt::ParallelOp kernel = kernels.front();
  // The maximum tells LLVM that the index has no sign.
  Expr own = max(task - firsts.front(), 0);
  Values range = b.materializeIndices({own, own + 1});
  b.setInsertionPointToStart(
      scf::IfOp::create(b, b.materialize(own < b.wrap(kernel.getTasks())),
                        /*withElseRegion=*/false)
          .thenBlock());
  IRRewriter(b).inlineBlockBefore(kernel.getBody(), &*b.getInsertionPoint(),
                                  range);
  kernel.erase();
}

void Launch::build(Operation *before) const {
  if (kernels.size() == 1)
    return kernels.front()->moveBefore(before);
  Emitter b(kernels.front()->getLoc(), before);
  // Each kernel starts a warp, whose lanes may exchange values.
  using policy::gpu::kWarpSize;
  Sizes firsts;
  Expr tasks = 0, work = 0;
  for (rt::ParallelOp kernel : kernels) {
    firsts.push_back(ceilDiv(tasks, kWarpSize) * kWarpSize);
    tasks = select(b.wrap(kernel.getTasks()) > 0,
                   firsts.back() + b.wrap(kernel.getTasks()), tasks);
    work = work + b.wrap(kernel.getWork());
  }
  Values operands = b.materializeIndices({tasks, work});
  auto merged = rt::ParallelOp::create(b, operands[0], operands[1]);
  Type index = b.getIndexType();
  Block *body = b.createBlock(&merged.getRegion(), {}, {index, index},
                              {b.getLoc(), b.getLoc()});
  dispatch(b, b.wrap(body->getArgument(0)), kernels, firsts);
}

size_t Backlog::countNeeded(const BufferAccesses &accesses) const {
  size_t count = launches.size();
  while (count > 0 && !launches[count - 1].conflictsWith(accesses))
    --count;
  return count;
}

void Backlog::add(rt::ParallelOp kernel, const BufferAccesses &accesses) {
  if (launches.size() == policy::gpu::kMaxPendingLaunches)
    flush(1, kernel);
  size_t place = countNeeded(accesses);
  while (place < launches.size() &&
         launches[place].kernels.size() == policy::gpu::kMaxMergedKernels)
    ++place;
  if (place == launches.size())
    launches.emplace_back();
  launches[place].kernels.push_back(kernel);
  for (auto [root, writes] : accesses)
    launches[place].accesses[root] |= writes;
}

void Backlog::flush(size_t count, Operation *before) {
  for (; count > 0; --count, launches.pop_front())
    launches.front().build(before);
}

void Backlog::visit(Operation *op) {
  if (isView(op) || isQuery(op) || isa<memref::AllocOp>(op))
    return;
  BufferAccesses accesses = getAccesses(op);
  if (auto kernel = dyn_cast<rt::ParallelOp>(op);
      kernel && llvm::all_of(accesses, [&](std::pair<Value, bool> access) {
        return !access.second || isUnaliased(access.first, op);
      }))
    return add(kernel, accesses);
  bool onlyReads = !op->hasTrait<OpTrait::IsTerminator>() &&
                   (isMemoryEffectFree(op) || isa<memref::LoadOp>(op) ||
                    (op->hasTrait<RuntimeCall>() && !isa<rt::OverwriteOp>(op)));
  flush(onlyReads ? countNeeded(accesses) : launches.size(), op);
}

namespace {
struct MergeLaunchesPass : impl::MergeLaunchesPassBase<MergeLaunchesPass> {
  void runOnOperation() override {
    llvm::SetVector<Block *> blocks;
    getOperation().walk(
        [&](rt::ParallelOp kernel) { blocks.insert(kernel->getBlock()); });
    for (Block *block : blocks) {
      Backlog backlog;
      for (Operation &op : llvm::make_early_inc_range(*block))
        backlog.visit(&op);
    }
  }
};
} // namespace

} // namespace sgrad
