//===- Activity.cpp - Which values need gradients -------------------------===//

#include "Activity.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/SetOperations.h"

using namespace mlir;

namespace sgrad {
namespace {

/// Where a change in one floating-point value can change another. An op is a
/// node too, which keeps the edges linear in the size of the program.
class FlowGraph {
public:
  void addOp(Operation *op);

  /// The values that can be reached from `roots`, along the edges or against.
  ActiveSet reach(ValueRange roots, bool forwards) const;

private:
  using Node = llvm::PointerUnion<Value, Operation *>;
  using Edges = DenseMap<Node, SmallVector<Node, 2>>;

  void connect(Node from, Node to) {
    for (Node node : {from, to})
      if (auto value = dyn_cast<Value>(node);
          value && !isDifferentiable(value.getType()))
        return;
    successors[from].push_back(to);
    predecessors[to].push_back(from);
  }
  void connectEach(ValueRange from, ValueRange to) {
    for (auto [source, target] : llvm::zip_equal(from, to))
      connect(source, target);
  }

  Edges successors, predecessors;
};

} // namespace

void FlowGraph::addOp(Operation *op) {
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    for (ValueRange from :
         {ValueRange(loop.getInitArgs()), loop.getYieldedValues()}) {
      connectEach(from, loop.getRegionIterArgs());
      connectEach(from, loop.getResults());
    }
  } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    connectEach(loop.getInits(), loop.getBeforeArguments());
    connectEach(loop.getYieldOp().getOperands(), loop.getBeforeArguments());
    connectEach(loop.getConditionOp().getArgs(), loop.getAfterArguments());
    connectEach(loop.getConditionOp().getArgs(), loop.getResults());
  } else if (isa<scf::IfOp>(op)) {
    for (Region &branch : op->getRegions())
      if (!branch.empty())
        connectEach(branch.front().getTerminator()->getOperands(),
                    op->getResults());
  } else {
    auto rule = dyn_cast<DifferentiableOpInterface>(op);
    for (OpOperand &operand : op->getOpOperands())
      if (!rule || rule.isDifferentiableOperand(operand.getOperandNumber()))
        connect(operand.get(), op);
    for (Value capture : getCaptures(op))
      connect(capture, op);
    for (OpResult result : op->getResults())
      if (!rule || rule.isDifferentiableResult(result.getResultNumber()))
        connect(op, Value(result));
    return;
  }
  for (Region &region : op->getRegions())
    for (Operation &nested : region.getOps())
      addOp(&nested);
}

ActiveSet FlowGraph::reach(ValueRange roots, bool forwards) const {
  const Edges &edges = forwards ? successors : predecessors;
  llvm::SetVector<Node> seen(roots.begin(), roots.end());
  ActiveSet values;
  for (size_t i = 0; i < seen.size(); ++i) {
    if (auto value = dyn_cast<Value>(seen[i]))
      values.insert(value);
    if (auto next = edges.find(seen[i]); next != edges.end())
      seen.insert_range(next->second);
  }
  return values;
}

Values getCaptures(Operation *op) {
  llvm::SetVector<Value> captures;
  op->walk([&](Operation *nested) {
    for (Value operand : nested->getOperands())
      if (Operation *scope = operand.getParentBlock()->getParentOp();
          nested != op && !(scope && op->isAncestor(scope)))
        captures.insert(operand);
  });
  return llvm::to_vector(captures);
}

ActiveSet findActiveValues(ArrayRef<Operation *> ops, ValueRange inputs,
                           ValueRange outputs) {
  FlowGraph graph;
  for (Operation *op : ops)
    graph.addOp(op);
  ActiveSet active = graph.reach(inputs, /*forwards=*/true);
  llvm::set_intersect(active, graph.reach(outputs, /*forwards=*/false));
  return active;
}

//===----------------------------------------------------------------------===//
// What a gradient reaches on every path
//===----------------------------------------------------------------------===//

bool isBranchingSelect(Operation *op) {
  auto select = dyn_cast<arith::SelectOp>(op);
  return select && !isa<TensorType>(select.getCondition().getType());
}

std::optional<CarryingLoop> CarryingLoop::get(Operation *op) {
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return CarryingLoop{op, loop.getBody(), loop.getInitArgs(),
                        loop.getRegionIterArgs(), loop.getYieldedValues()};
  auto loop = dyn_cast<scf::WhileOp>(op);
  if (!loop ||
      !llvm::equal(loop.getConditionOp().getArgs(), loop.getBeforeArguments()))
    return std::nullopt;
  return CarryingLoop{op, loop.getAfterBody(), loop.getInits(),
                      loop.getAfterArguments(),
                      loop.getYieldOp().getOperands()};
}

static ActiveSet findAlwaysReached(Block &block, const BitVector &yielded);

/// One iteration of `findAlwaysReached` for a loop.
static BitVector keepReached(const CarryingLoop &loop, BitVector carried) {
  ActiveSet reached = findAlwaysReached(*loop.body, carried);
  for (auto [i, argument] : llvm::enumerate(loop.arguments))
    carried[i] = carried[i] && reached.contains(argument);
  return carried;
}

/// It errs towards too few values, which costs only a run-time condition.
static ActiveSet findAlwaysReached(Block &block, const BitVector &yielded) {
  ActiveSet reached;
  auto reach = [&](Value value) {
    if (isDifferentiable(value.getType()))
      reached.insert(value);
  };
  for (unsigned i : yielded.set_bits())
    reach(block.getTerminator()->getOperand(i));
  for (Operation &op : llvm::reverse(block.without_terminator())) {
    BitVector results;
    for (Value result : op.getResults())
      results.push_back(reached.contains(result));
    if (results.none() || isBranchingSelect(&op))
      continue;
    if (auto branch = dyn_cast<scf::IfOp>(op)) {
      reached.insert_range(llvm::set_intersection(
          findAlwaysReached(*branch.thenBlock(), results),
          findAlwaysReached(*branch.elseBlock(), results)));
    } else if (isa<scf::ForOp, scf::WhileOp>(op)) {
      // Iterating here too would take time exponential in the nesting.
      std::optional<CarryingLoop> loop = CarryingLoop::get(&op);
      if (loop && keepReached(*loop, results) == results)
        for (unsigned i : results.set_bits())
          reach(loop->inits[i]);
    } else if (auto push = dyn_cast<rt::PushOp>(op)) {
      // Only the tape's cotangent tells whether the values are reached.
      reach(push.getTape());
    } else if (auto rule = dyn_cast<DifferentiableOpInterface>(op)) {
      for (OpOperand &operand : op.getOpOperands())
        if (rule.isDifferentiableOperand(operand.getOperandNumber()))
          reach(operand.get());
    }
  }
  return reached;
}

BitVector findAlwaysReached(const CarryingLoop &loop, BitVector results) {
  while (true) {
    BitVector kept = keepReached(loop, results);
    if (kept == results)
      return kept;
    results = std::move(kept);
  }
}

} // namespace sgrad
