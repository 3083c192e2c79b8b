//===- ScheduleEdges.cpp - Chooses how each edge program runs -------------===//

#include "Formulas.h"
#include "PassSupport.h"
#include "Rows.h"
#include "SparseProducts.h"

#include "SparseGrad/Dialect/Grouping.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"

#include "mlir/IR/Remarks.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_SCHEDULEEDGESPASS
#include "SparseGrad/Transforms/Passes.h.inc"

using rt::EdgeSchedule;
using rt::Side;

namespace {

class EdgeScheduler {
public:
  EdgeScheduler(Block &block, const EqualSizes &outer, bool cuda)
      : block(block), outer(outer), cuda(cuda) {}

  void run();

private:
  /// Calls `visit` on each edge program, with `sizes` as they are known there.
  void forEach(function_ref<void(rt::EdgesOp)> visit);
  EdgeSchedule choose(rt::EdgesOp op) const;
  bool reducesByOneEnd(rt::EdgesOp op) const;
  bool prefersKernel(const WeightedSum &sum) const;
  void sortResult(rt::EdgesOp op);

  Block &block;
  const EqualSizes &outer;
  EqualSizes sizes;
  bool cuda;
  /// The lists that generated code sorts, and their numbers of nodes.
  llvm::MapVector<Value, Value> grouped;
};

} // namespace

static void remarkOnSchedule(rt::EdgesOp op, const Twine &what) {
  DenseSet<Location> others;
  for (Operation &nested : op.getOps())
    if (!isBlank(&nested) && isa<linalg::GenericOp, rt::GemmOp>(nested))
      others.insert(nested.getLoc());
  others.erase(op.getLoc());
  size_t count = others.size() +
                 llvm::count_if(op.getKinds().drop_back(op.getNumResults()),
                                [](int32_t kind) {
                                  return Side{Side::Kind(kind)}.isNode();
                                });
  if (!count && op.getSchedule() == EdgeSchedule::ByEdge)
    return;
  if (auto stream = remark::passed(
          op.getLoc(), remark::RemarkOpts::name("Fused").category("edges")))
    stream << (describeOrigin(op) + " " + what + ", and computes " +
               Twine(count) + " other ops without storing their results")
                  .str();
}

static void remarkOnSchedule(rt::EdgesOp op) {
  switch (*op.getSchedule()) {
  case EdgeSchedule::ByNode:
    return remarkOnSchedule(
        op, "is one pass over each node's edges with " +
                Twine(op.getNumResults()) +
                (op.getNumResults() == 1 ? " reduction" : " reductions"));
  case EdgeSchedule::ByEdge:
    return remarkOnSchedule(op, "is one pass over the edges");
  case EdgeSchedule::Tiles:
    return remarkOnSchedule(op, "goes through its rows a tile at a time");
  case EdgeSchedule::Blocks:
    return remarkOnSchedule(op, "goes through the edges a block at a time");
  case EdgeSchedule::Whole:
    return;
  }
}

/// Whether a kernel can compute each element of the region's tensors by itself,
/// apart from the results of `sink`.
static bool hasOnlyFormulas(rt::EdgesOp op, Operation *sink) {
  return llvm::all_of(op.getBody()->without_terminator(),
                      [&](Operation &nested) {
                        return &nested == sink || asFormula(&nested) ||
                               isReindexing(&nested) || isBlank(&nested);
                      });
}

/// Whether some edge program has `list` as one of two ends.
static bool isEndOfGraph(Value list) {
  return llvm::any_of(list.getUsers(), [&](Operation *user) {
    auto op = dyn_cast<rt::EdgesOp>(user);
    return op && llvm::is_contained(op.getLists(), list) &&
           !llvm::all_equal(op.getLists());
  });
}

/// Whether `op` only combines stored rows, and too few bytes to repay a sort.
/// Unsorted, each thread would read past the other threads' rows.
static bool isPlainScatter(rt::EdgesOp op) {
  Side side = op.describeResults().front().side;
  return side.isNode() && !Grouping::isSorted(side.list) &&
         !(isWide(op.getResult(0)) && isEndOfGraph(side.list)) &&
         op.getLists().size() == op.getNumResults() &&
         llvm::all_of(op.getBody()->without_terminator(),
                      [](Operation &nested) {
                        return isBlank(&nested) || isReindexing(&nested);
                      });
}

bool EdgeScheduler::reducesByOneEnd(rt::EdgesOp op) const {
  Emitter b(op);
  SmallVector<rt::EdgesResult> results = op.describeResults();
  Sizes first = b.getSizes(op.getResult(0));
  return llvm::all_of(op.getResults(), [&](OpResult result) {
    Side side = results[result.getResultNumber()].side;
    return side.isNode() && side.list == results.front().side.list &&
           sizes.areEqual(Exprs(b.getSizes(result)).drop_front(),
                          Exprs(first).drop_front());
  });
}

EdgeSchedule EdgeScheduler::choose(rt::EdgesOp op) const {
  DenseSet<Value> gathered, reduced;
  for (const rt::EdgesInput &input : op.describeInputs())
    if (input.side.isNode())
      gathered.insert(input.side.list);
  bool suitsTiles = true;
  for (const rt::EdgesResult &result : op.describeResults()) {
    if (!result.side.isNode())
      continue;
    reduced.insert(result.side.list);
    Type element = result.type.getElementType();
    suitsTiles &= result.side.combiner != Combiner::Product &&
                  (element.isF32() || element.isF64());
  }
  bool hasOptional = llvm::is_contained(op.getKinds(), Side::Optional);

  if (!hasOptional && reducesByOneEnd(op) && hasOnlyFormulas(op, nullptr))
    return EdgeSchedule::ByNode;
  auto sink = op.getYielded().front().getDefiningOp<linalg::GenericOp>();
  if (!hasOptional && reduced.empty() && sink &&
      llvm::equal(sink.getResults(), op.getYielded()) &&
      hasOnlyFormulas(op, sink))
    return EdgeSchedule::ByEdge;
  if (!cuda)
    return suitsTiles ? EdgeSchedule::Tiles : EdgeSchedule::Whole;
  // A GPU gains only memory from blocks, which a dense layer does not lack.
  return hasOptional || areEnds(gathered, reduced) ? EdgeSchedule::Blocks
                                                   : EdgeSchedule::Whole;
}

bool EdgeScheduler::prefersKernel(const WeightedSum &sum) const {
  // A GPU's kernel waits for its plan, so the step could not be captured. The
  // coordinates of a pattern need no sort. Attention weights are stored in the
  // order of the sort that their softmax needs.
  return !cuda && !Grouping::isSorted(sum.targets) &&
         !Grouping::isSorted(sum.sources) &&
         !(sum.weights &&
           (grouped.contains(sum.targets) || grouped.contains(sum.sources)));
}

/// A few numbers for each edge, such as attention scores, are read by several
/// loops over each node's edges. In the listed order, each would jump about in
/// them, and their own kernel would jump between the rows of both ends.
void EdgeScheduler::sortResult(rt::EdgesOp op) {
  if (op.getSchedule() != EdgeSchedule::ByEdge || op.getNumResults() != 1)
    return;
  SmallVector<rt::EdgesResult> results = op.describeResults();
  Value result = op.getResult(0);
  auto sink = op.getYielded().front().getDefiningOp<linalg::GenericOp>();
  auto canSort = [&](OpOperand &use) {
    auto user = dyn_cast<rt::EdgesOp>(use.getOwner());
    size_t input = use.getOperandNumber() - 1;
    return user && user->getBlock() == &block &&
           input < user.getInputs().size() &&
           user.getKinds()[input] == Side::Listed &&
           (user.getSchedule() == EdgeSchedule::ByEdge ||
            user.getSchedule() == EdgeSchedule::ByNode);
  };
  if (results[0].side.kind != Side::Listed ||
      !getElementType(result).isFloat() || sink.hasIndexSemantics() ||
      getRowForm(sink)->loop != 0 ||
      !isBlank(sink.getOutputs().front().getDefiningOp()) ||
      !llvm::all_of(result.getUses(), canSort))
    return;

  auto isReady = [&](Value value) {
    Operation *source = value.getDefiningOp();
    return !source || source->getBlock() != &block ||
           source->isBeforeInBlock(op);
  };
  Emitter b(op);
  const auto *found =
      llvm::find_if(grouped, [&](std::pair<Value, Value> entry) {
        auto [list, numNodes] = entry;
        return isReady(list) && (!numNodes || isReady(numNodes)) &&
               sizes.areEqual(b.getSize(list, 0), b.wrap(op.getCount()));
      });
  if (found == grouped.end() || Grouping::isSorted(found->first))
    return;
  results[0].side = {Side::Sorted, found->first};
  op.describe(op.describeInputs(), results);
  for (Operation *reader : llvm::to_vector(result.getUsers())) {
    auto user = cast<rt::EdgesOp>(reader);
    SmallVector<rt::EdgesInput> inputs = user.describeInputs();
    for (rt::EdgesInput &input : inputs)
      if (input.tensor == result)
        input.side = results[0].side;
    user.describe(inputs, user.describeResults());
  }
}

void EdgeScheduler::forEach(function_ref<void(rt::EdgesOp)> visit) {
  sizes = outer;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    sizes.learnFrom(&op);
    if (auto program = dyn_cast<rt::EdgesOp>(op))
      visit(program);
  }
}

void EdgeScheduler::run() {
  auto noteGrouping = [&](rt::EdgesOp op) {
    rt::EdgesResult result = op.describeResults().front();
    if (op.getSchedule() == EdgeSchedule::ByNode)
      grouped.insert({result.side.list, result.type.isDynamicDim(0)
                                            ? result.dynamicSizes.front()
                                            : Value()});
  };
  forEach([&](rt::EdgesOp op) {
    op.setSchedule(choose(op));
    if (!WeightedSum::match(op) && !isPlainScatter(op))
      noteGrouping(op);
  });

  SparseProducts products;
  forEach([&](rt::EdgesOp op) {
    std::optional<WeightedSum> sum = WeightedSum::match(op);
    if (!sum || !prefersKernel(*sum))
      return;
    remarkOnSchedule(op, "is a hand-tuned sparse product");
    products.replace(*sum, sizes);
  });

  // A plain scatter uses a sort only if another op needs that one.
  forEach([&](rt::EdgesOp op) {
    if (!isPlainScatter(op))
      noteGrouping(op);
  });
  auto needed = std::exchange(grouped, {});
  forEach([&](rt::EdgesOp op) {
    if (isPlainScatter(op) && !needed.contains(op.getLists().front()))
      op.setSchedule(EdgeSchedule::Whole);
    noteGrouping(op);
  });
  forEach([&](rt::EdgesOp op) {
    sortResult(op);
    remarkOnSchedule(op);
  });
}

namespace {
struct ScheduleEdgesPass : impl::ScheduleEdgesPassBase<ScheduleEdgesPass> {
  using Base::Base;

  void runOnOperation() override {
    forEachBlock(getOperation(), [&](Block &block, const EqualSizes &sizes) {
      if (!block.getOps<rt::EdgesOp>().empty())
        EdgeScheduler(block, sizes, cuda).run();
    });
  }
};
} // namespace

} // namespace sgrad
