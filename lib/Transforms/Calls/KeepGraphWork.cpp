//===- KeepGraphWork.cpp - Index work that calls share --------------------===//
//
// A model that trains on one graph would add its self loops, count its degrees
// and sort its edges at every step. This pass runs after fusion, so it also
// sees the sorts that the fused kernels need, backward ones included.
//
//===----------------------------------------------------------------------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/EdgeOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_KEEPGRAPHWORKPASS
#include "SparseGrad/Transforms/Passes.h.inc"

namespace {

class GraphWork {
public:
  GraphWork(func::FuncOp function, ArrayRef<int64_t> marked);

  void keep();

private:
  /// What a value is computed from: the arguments' sizes alone, marked
  /// arguments too, or anything else.
  enum class Source { Sizes, Graph, Call };

  Source getSource(Value value) const;
  void visit(Operation *op);
  void substituteEqualSize(Operation *op);
  bool isArgumentSize(Operation *op) const;
  /// Clones `roots` and the ops that they need, in their order, down to the
  /// values that `mapping` has.
  void cloneWithInputs(Emitter &b, ArrayRef<Operation *> roots,
                       IRMapping &mapping) const;
  void keep(Emitter &b, Value leader, const IRMapping &sizes, int64_t id);

  func::FuncOp function;
  Block &block;
  /// The new ops go before this one.
  Operation *start;
  /// The arguments that a caller has before any cotangent.
  unsigned numArguments;
  /// The ops that need nothing but sizes and marked arguments, in order.
  SmallVector<Operation *> ops;
  DenseSet<Value> fromSizes;
  /// The values from marked arguments, in one class if any op joins them.
  llvm::EquivalenceClasses<Value> graphs;
  /// Those of them for which a marked argument's elements were read. The others
  /// are fills and the like, which are cheaper to make again than to keep.
  llvm::SetVector<Value> contents;
};

} // namespace

static bool isCheck(Operation *op) {
  return isa<rt::CheckOp, rt::CheckRangeOp>(op);
}

static bool isScalar(Value value) {
  return value.getType().isIntOrIndexOrFloat();
}

GraphWork::GraphWork(func::FuncOp function, ArrayRef<int64_t> marked)
    : function(function), block(function.front()), start(&block.front()),
      numArguments(block.getNumArguments()) {
  // Unlike the function's own ops, this one is sure to stay.
  Emitter b(function.getLoc(), start);
  start = arith::ConstantIndexOp::create(b, 0);
  for (rt::SuspendOp suspend : block.getOps<rt::SuspendOp>())
    numArguments = getNumForwardArguments(suspend);
  for (int64_t position : marked) {
    graphs.insert(block.getArgument(position));
    contents.insert(block.getArgument(position));
  }
  for (Operation &op : block.without_terminator()) {
    visit(&op);
    substituteEqualSize(&op);
  }
}

GraphWork::Source GraphWork::getSource(Value value) const {
  return fromSizes.contains(value) ? Source::Sizes
         : graphs.contains(value)  ? Source::Graph
                                   : Source::Call;
}

bool GraphWork::isArgumentSize(Operation *op) const {
  auto dim = dyn_cast<tensor::DimOp>(op);
  auto argument = dim ? dyn_cast<BlockArgument>(dim.getSource()) : nullptr;
  return argument && argument.getArgNumber() < numArguments &&
         dim.getConstantIndex();
}

void GraphWork::visit(Operation *op) {
  llvm::SetVector<Value> inputs;
  if (!isArgumentSize(op))
    inputs = getInputs(op);
  // The function's text, which identifies the work, lacks a resource's data and
  // a tile's body.
  bool isHidden = isa<rt::TilesOp>(op) ||
                  isa_and_present<DenseResourceElementsAttr>(
                      op->getInherentAttr("value").value_or(nullptr));
  if (isHidden || !(isCheck(op) || isMemoryEffectFree(op)) ||
      llvm::any_of(inputs, [&](Value input) {
        return getSource(input) == Source::Call;
      }))
    return;
  ops.push_back(op);
  inputs.remove_if([&](Value input) { return fromSizes.contains(input); });
  if (inputs.empty())
    return fromSizes.insert_range(op->getResults());
  if (llvm::any_of(inputs, [&](Value input) {
        return contents.contains(input) && !isScalar(input);
      }))
    contents.insert_range(op->getResults());
  inputs.insert_range(op->getResults());
  for (Value value : inputs)
    graphs.unionSets(inputs.front(), value);
}

/// After a check that two sizes are equal, later ops use the one that is known
/// sooner. More ops can then be kept. And an op that trusts two checks against
/// a third size finds one of its own sizes against each other, which moves too.
void GraphWork::substituteEqualSize(Operation *op) {
  auto check = dyn_cast<rt::CheckOp>(op);
  auto test =
      check ? check.getCondition().getDefiningOp<arith::CmpIOp>() : nullptr;
  if (!test || test.getPredicate() != arith::CmpIPredicate::eq)
    return;
  Value sooner = test.getLhs(), later = test.getRhs();
  if (getSource(later) < getSource(sooner))
    std::swap(sooner, later);
  if (getSource(later) == Source::Sizes)
    return;
  later.replaceUsesWithIf(sooner, [&](OpOperand &use) {
    return op->isBeforeInBlock(block.findAncestorOpInBlock(*use.getOwner()));
  });
}

void GraphWork::cloneWithInputs(Emitter &b, ArrayRef<Operation *> roots,
                                IRMapping &mapping) const {
  llvm::SetVector<Operation *> needed(llvm::from_range, roots);
  for (size_t i = 0; i < needed.size(); ++i)
    for (Value input : getInputs(needed[i]))
      if (Operation *source = input.getDefiningOp();
          source && !mapping.contains(input))
        needed.insert(source);
  for (Operation *op : ops)
    if (needed.contains(op))
      b.clone(*op, mapping);
}

void GraphWork::keep(Emitter &b, Value leader, const IRMapping &sizes,
                     int64_t id) {
  auto isOwn = [&](Value value) { return graphs.isEquivalent(value, leader); };
  auto isWork = [&](Operation *op) {
    return llvm::any_of(getInputs(op), isOwn) && !isArgumentSize(op) &&
           (isCheck(op) || contents.contains(op->getResult(0)));
  };
  auto work = llvm::SetVector<Operation *>(
      llvm::from_range, llvm::make_filter_range(ops, isWork));
  // Comparing a list costs as much as a check or a loop over it.
  if (llvm::none_of(work, [](Operation *op) {
        return op->hasTrait<RuntimeCall>() && !isCheck(op);
      }))
    return;
  auto isUsedLater = [&](OpOperand &use) {
    Operation *user = block.findAncestorOpInBlock(*use.getOwner());
    return !user->isBeforeInBlock(start) && !work.contains(user) &&
           !isArgumentSize(user);
  };

  auto tape = b.getType<TapeType>(ArrayRef<Type>());
  auto recall = rt::RecallOp::create(b, tape, ValueRange(), id);
  Expr length = b.wrap(rt::TapeLengthOp::create(b, b.getIndexType(), recall));
  auto branch = scf::IfOp::create(b, tape, b.materialize(length > 0),
                                  /*withElseRegion=*/true);
  b.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(b, recall.getResult());
  b.setInsertionPointToStart(branch.elseBlock());
  IRMapping mapping = sizes;
  cloneWithInputs(b, work.getArrayRef(), mapping);

  // Later ops read the kept copies of the marked arguments too, since only
  // those are known to have passed the checks.
  llvm::SetVector<Value> captured;
  getUsedValuesDefinedAbove(branch.getElseRegion(), captured);
  Values keys = llvm::to_vector(captured), originals = keys;
  for (Operation *op : work)
    for (Value result : op->getResults())
      if (llvm::any_of(result.getUses(), isUsedLater))
        originals.push_back(result);
  recall.getKeysMutable().assign(keys);
  b.setInsertionPointToEnd(branch.elseBlock());
  Values values = llvm::map_to_vector(
      originals, [&](Value value) { return mapping.lookupOrDefault(value); });
  scf::YieldOp::create(b, rt::KeepOp::create(b, tape, values, id).getResult());

  b.setInsertionPointAfter(branch);
  auto pop = rt::PopOp::create(b, tape, TypeRange(values), branch.getResult(0));
  for (auto [original, kept] : llvm::zip_equal(originals, pop.getValues()))
    if (isOwn(original))
      original.replaceUsesWithIf(kept, isUsedLater);
  for (Operation *op : llvm::reverse(work))
    op->erase();
  llvm::erase_if(ops, [&](Operation *op) { return work.contains(op); });
}

void GraphWork::keep() {
  std::string text;
  llvm::raw_string_ostream out(text);
  function->print(out, OpPrintingFlags().useLocalScope().assumeVerified());
  auto id = int64_t(llvm::xxh3_64bits(text) >> 2);

  // The checks of sizes run in every call, and before the work that trusts
  // them.
  Emitter b(function.getLoc(), start);
  auto isOnSizes = [&](Operation *op) {
    return isArgumentSize(op) ||
           (isCheck(op) && llvm::all_of(op->getOperands(), [&](Value operand) {
              return fromSizes.contains(operand);
            }));
  };
  IRMapping checked, sizes;
  cloneWithInputs(b, llvm::filter_to_vector(ops, isOnSizes), checked);
  // Beside the marked arguments, the keys are sizes of arguments.
  for (Operation *op : ops)
    if (isArgumentSize(op))
      sizes.map(op->getResult(0), checked.lookup(op->getResult(0)));
  llvm::SetVector<Value> leaders;
  for (Value argument : block.getArguments())
    if (graphs.contains(argument))
      leaders.insert(graphs.getLeaderValue(argument));
  for (Value leader : leaders)
    keep(b, leader, sizes, id++);
}

namespace {
struct KeepGraphWorkPass : impl::KeepGraphWorkPassBase<KeepGraphWorkPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    auto marked = cast_if_present<DenseI64ArrayAttr>(
        function->removeAttr(rt::RtDialect::kKeptAttr));
    if (!marked)
      return markAllAnalysesPreserved();
    GraphWork(function, marked).keep();
    OpPassManager cleanUp(func::FuncOp::getOperationName());
    cleanUp.addPass(createSimplifyPass());
    if (failed(runPipeline(cleanUp, function)))
      signalPassFailure();
  }
};
} // namespace

} // namespace sgrad
