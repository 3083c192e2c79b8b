//===- LoopRules.cpp - Derivatives of scf.for and scf.while ---------------===//
//
// The forward loop pushes what each iteration's backward pass needs onto a
// tape, and an `scf.for` pops it again.
//
//===----------------------------------------------------------------------===//

#include "Activity.h"
#include "Rules.h"

#include "SparseGrad/Dialect/LoopUtils.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace sgrad {

/// Replaces a loop by one with its regions, which starts from `operands` and
/// has one more result.
static Operation *addResult(Operation *loop, ValueRange operands, Type type) {
  OperationState state(loop->getLoc(), loop->getName(), operands,
                       loop->getResultTypes(),
                       loop->getAttrDictionary().getValue());
  state.addTypes(type);
  for (Region &region : loop->getRegions())
    state.addRegion()->takeBody(region);
  Operation *wider = OpBuilder(loop).create(state);
  loop->replaceAllUsesWith(wider->getResults().drop_back());
  loop->erase();
  return wider;
}

void rotateWhile(Operation *op) {
  auto loop = cast<scf::WhileOp>(op);
  Emitter b(op);
  // The values that the first region passes on, and then its condition.
  auto test = [&](ValueRange carried) {
    IRMapping mapping;
    mapping.map(loop.getBeforeArguments(), carried);
    for (Operation &nested : loop.getBeforeBody()->without_terminator())
      b.clone(nested, mapping);
    Values tested = llvm::map_to_vector(
        loop.getConditionOp().getOperands(),
        [&](Value value) { return mapping.lookupOrDefault(value); });
    std::rotate(tested.begin(), tested.begin() + 1, tested.end());
    return tested;
  };
  Values inits = test(loop.getInits());
  b.setInsertionPoint(loop.getYieldOp());
  loop.getYieldOp()->setOperands(test(loop.getYieldOp().getOperands()));
  loop.getAfterBody()->addArgument(b.getI1Type(), b.getLoc());

  loop.getBefore().dropAllReferences();
  loop.getBefore().getBlocks().clear();
  Block *before =
      b.createBlock(&loop.getBefore(), {}, ValueRange(inits).getTypes(),
                    SmallVector<Location>(inits.size(), b.getLoc()));
  scf::ConditionOp::create(b, before->getArguments().back(),
                           before->getArguments());
  addResult(op, inits, b.getI1Type());
}

namespace {
/// An iteration is *idle* unless `condition` equals `isBusyIfTrue`.
struct Idleness {
  Value condition;
  bool isBusyIfTrue = true;
};
} // namespace

/// Finds a condition under which an iteration leaves all of `carried` as it is.
/// Its backward pass would then change no gradient, and need not be taped.
static Idleness findIdleness(const CarryingLoop &loop,
                             ArrayRef<unsigned> carried) {
  Idleness found;
  for (unsigned i : carried) {
    Value before = loop.arguments[i], after = loop.yielded[i];
    if (before == after)
      continue;
    Operation *choice = after.getDefiningOp();
    Values sides;
    if (auto branch = dyn_cast_if_present<scf::IfOp>(choice)) {
      unsigned index = cast<OpResult>(after).getResultNumber();
      sides = {branch.thenYield().getOperand(index),
               branch.elseYield().getOperand(index)};
    } else if (choice && isBranchingSelect(choice)) {
      sides = choice->getOperands().drop_front();
    }
    if (!llvm::is_contained(sides, before))
      return {};
    Idleness own{choice->getOperand(0), sides[1] == before};
    if (found.condition && (found.condition != own.condition ||
                            found.isBusyIfTrue != own.isBusyIfTrue))
      return {};
    found = own;
  }
  return found;
}

/// Makes each busy iteration of `loop` push `saved`, and returns the tape.
static Value record(const CarryingLoop &loop, Idleness idleness, TapeType type,
                    ValueRange saved, Location loc) {
  Emitter b(loc, loop.op);
  Values operands = loop.op->getOperands();
  operands.push_back(rt::EmptyTapeOp::create(b, type));
  for (Region &region : loop.op->getRegions()) {
    Operation *terminator = region.front().getTerminator();
    terminator->insertOperands(terminator->getNumOperands(),
                               region.addArgument(type, loc));
  }

  OpOperand &next = loop.body->getTerminator()->getOpOperands().back();
  Value tape = next.get();
  b.setInsertionPoint(next.getOwner());
  if (!idleness.condition) {
    next.set(rt::PushOp::create(b, type, tape, saved));
  } else {
    auto branch = scf::IfOp::create(b, type, idleness.condition,
                                    /*withElseRegion=*/true);
    b.setInsertionPointToEnd(branch.getBody(!idleness.isBusyIfTrue));
    scf::YieldOp::create(b, Value(rt::PushOp::create(b, type, tape, saved)));
    b.setInsertionPointToEnd(branch.getBody(idleness.isBusyIfTrue));
    scf::YieldOp::create(b, tape);
    next.set(branch.getResult(0));
  }
  return addResult(loop.op, operands, type)->getResults().back();
}

/// Makes `reverse`, whose last carried value stands for a tape, pop what it
/// uses of the `forward` body. Returns those values.
static Values replay(Block *forward, scf::ForOp reverse) {
  Values saved = getCaptures(reverse);
  Emitter b(reverse.getLoc(), reverse.getContext());
  b.setInsertionPointToStart(reverse.getBody());
  auto rewire = [&](Value from, Value to) {
    replaceAllUsesInRegionWith(from, to, reverse.getRegion());
  };
  llvm::erase_if(saved, [&](Value value) {
    if (value.getParentBlock() != forward)
      return true;
    Operation *op = value.getDefiningOp();
    if (!op || !op->hasTrait<OpTrait::ConstantLike>())
      return false;
    rewire(value, b.clone(*op)->getResult(0));
    return true;
  });

  SmallVector<Type> types(ValueRange(saved).getTypes());
  auto tapeType = b.getType<TapeType>(types);
  Value carried = reverse.getRegionIterArgs().back();
  carried.setType(tapeType);
  reverse.getResults().back().setType(tapeType);
  auto pop = rt::PopOp::create(b, tapeType, types, carried);
  reverse.getYieldedValuesMutable()->back().set(pop.getRest());
  for (auto [value, popped] : llvm::zip_equal(saved, pop.getValues()))
    rewire(value, popped);
  return saved;
}

/// A loop that runs once for each iteration on the tape, which is the last of
/// `initial`. Without the tape's length, an unused tape can be dropped.
static scf::ForOp buildReverseLoop(Emitter &b, Operation *forward,
                                   bool skipsIdle, ValueRange initial) {
  auto counted = dyn_cast<scf::ForOp>(forward);
  if (counted && !skipsIdle) {
    auto reverse =
        scf::ForOp::create(b, counted.getLowerBound(), counted.getUpperBound(),
                           counted.getStep(), initial);
    reverse.setUnsignedCmp(counted.getUnsignedCmp());
    return reverse;
  }
  Value length = rt::TapeLengthOp::create(b, b.getIndexType(), initial.back());
  Values bounds = b.materializeIndices({0, 1});
  return scf::ForOp::create(b, bounds[0], length, bounds[1], initial);
}

/// The reverse loop carries the cotangents of the carried values and the
/// gradients so far of the captured ones, then whether each of these has been
/// reached, and a tape.
static LogicalResult differentiateLoop(const CarryingLoop &loop,
                                       ReverseSweep &sweep) {
  Operation *op = loop.op;
  Emitter &b = sweep.getEmitter();
  auto carried =
      llvm::filter_to_vector(llvm::seq(op->getNumResults()), [&](unsigned i) {
        return sweep.isActive(loop.arguments[i]) ||
               sweep.isActive(op->getResult(i));
      });
  Values captures = sweep.getActiveCaptures(op);
  BitVector alwaysReached;
  for (Value result : op->getResults())
    alwaysReached.push_back(sweep.isReached(result).is(true));
  alwaysReached = findAlwaysReached(loop, alwaysReached);

  Values initial, flags;
  for (unsigned i : carried) {
    initial.push_back(sweep.getCotangent(op->getResult(i)));
    flags.push_back(b.materialize(sweep.isReached(op->getResult(i))));
  }
  for (Value capture : captures) {
    Value total = sweep.getTotal(capture);
    initial.push_back(total ? total : buildZeroCotangent(b, capture));
    flags.push_back(b.materialize(false));
  }
  llvm::append_range(initial, flags);
  auto placeholder =
      rt::EmptyTapeOp::create(b, b.getType<TapeType>(ArrayRef<Type>()));
  initial.push_back(placeholder);
  bool skipsIdle = bool(findIdleness(loop, carried).condition);
  scf::ForOp reverse = buildReverseLoop(b, op, skipsIdle, initial);

  b.setInsertionPointToStart(reverse.getBody());
  ReverseSweep body = sweep.nest();
  IRMapping recomputed;
  SmallVector<Operation *> ops;
  if (op->hasAttr(SgradDialect::kCheckpointAttr))
    ops = body.recompute(*loop.body, recomputed);
  else
    ops = llvm::map_to_vector(loop.body->without_terminator(),
                              [](Operation &nested) { return &nested; });
  Values next = ValueRange(reverse.getRegionIterArgs());
  MutableArrayRef<Value> nextFlags =
      MutableArrayRef(next).drop_front(flags.size());
  for (auto [capture, total] :
       llvm::zip(captures, llvm::drop_begin(next, carried.size())))
    body.startFrom(capture, total);
  for (auto [i, cotangent, flag] : llvm::zip(carried, next, nextFlags))
    body.accumulate(recomputed.lookupOrDefault(loop.yielded[i]), cotangent,
                    alwaysReached[i] ? true : b.wrap(flag));
  if (failed(body.run(ops)))
    return failure();
  for (auto [i, cotangent, flag] : llvm::zip(carried, next, nextFlags)) {
    cotangent = body.getCotangent(loop.arguments[i]);
    if (!alwaysReached[i])
      flag = b.materialize(body.isReached(loop.arguments[i]));
  }
  for (auto [capture, total, flag] :
       llvm::zip(captures, llvm::drop_begin(next, carried.size()),
                 nextFlags.drop_front(carried.size()))) {
    if (Value sum = body.getTotal(capture))
      total = sum;
    else if (Value gradient = body.lookup(capture))
      total = addGradients(b, total, gradient);
    if (body.isReached(capture).getValue())
      flag = b.materialize(b.wrap(flag) || body.isReached(capture));
  }
  scf::YieldOp::create(b, next);

  // Where a flag is known without the loop, it is left for `simplify` to drop.
  b.setInsertionPointAfter(reverse);
  ValueRange gradients = reverse.getResults();
  Sizes reached = b.wrap(gradients.drop_front(flags.size()));
  Expr runs = buildRunsAtAll(b, reverse);
  for (auto [capture, gradient, flag] :
       llvm::zip(captures, gradients.drop_front(carried.size()),
                 llvm::drop_begin(reached, carried.size())))
    sweep.takeTotal(capture, gradient,
                    body.isReached(capture).getValue()
                        ? flag
                        : body.isReached(capture) && runs);
  // Only now, since an initial value may also be captured.
  for (auto [i, gradient, flag] : llvm::zip(carried, gradients, reached))
    sweep.accumulate(loop.inits[i], gradient, alwaysReached[i] ? true : flag);

  // Found anew, since a rule may have replaced the op that gives the condition.
  Idleness idleness = skipsIdle ? findIdleness(loop, carried) : Idleness();
  Values saved = replay(loop.body, reverse);
  auto type = cast<TapeType>(reverse.getResults().back().getType());
  placeholder.replaceAllUsesWith(
      record(loop, idleness, type, saved, reverse.getLoc()));
  placeholder.erase();
  return success();
}

namespace {
template <typename Op>
struct LoopRule : DifferentiableOpInterface::ExternalModel<LoopRule<Op>, Op> {
  LogicalResult buildVjp(Operation *op, ReverseSweep &sweep) const {
    return differentiateLoop(*CarryingLoop::get(op), sweep);
  }
};
} // namespace

void registerLoopDerivatives(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, scf::SCFDialect *) {
    scf::ForOp::attachInterface<LoopRule<scf::ForOp>>(*context);
    scf::WhileOp::attachInterface<LoopRule<scf::WhileOp>>(*context);
  });
}

} // namespace sgrad
