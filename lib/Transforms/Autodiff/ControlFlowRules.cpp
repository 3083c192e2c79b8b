//===- ControlFlowRules.cpp - Loops, branches and calls -------------------===//

#include "Activity.h"
#include "Rules.h"

#include "SparseGrad/Dialect/LoopUtils.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace sgrad {

/// Makes `reverse`, whose last carried value stands for a tape, read what it
/// uses of `forward`'s body from a tape that `forward` writes.
static void connectByTape(scf::ForOp forward, scf::ForOp reverse) {
  Values saved = getCaptures(reverse);
  Emitter b(reverse.getLoc(), forward.getContext());
  b.setInsertionPointToStart(reverse.getBody());
  auto rewire = [&](Value from, Value to) {
    replaceAllUsesInRegionWith(from, to, reverse.getRegion());
  };
  llvm::erase_if(saved, [&](Value value) {
    if (value.getParentBlock() != forward.getBody())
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

  b.setInsertionPoint(forward);
  Value empty = rt::EmptyTapeOp::create(b, tapeType);
  IRRewriter rewriter(b);
  LoopLikeOpInterface recording = *forward.replaceWithAdditionalYields(
      rewriter, empty, /*replaceInitOperandUsesInLoop=*/false,
      [&](OpBuilder &inner, Location loc, ArrayRef<BlockArgument> tape) {
        return Values{rt::PushOp::create(inner, loc, tapeType, tape[0], saved)};
      });
  reverse.getInitArgsMutable()[reverse.getNumResults() - 1].set(
      recording->getResults().back());
}

namespace {

/// The reverse loop runs as often as the forward one. It carries the cotangents
/// of the carried values and the gradients so far of the captured ones, then
/// whether each of these has been reached, and a tape.
struct ForRule : DifferentiableOpInterface::ExternalModel<ForRule, scf::ForOp> {
  LogicalResult buildVjp(Operation *op, ReverseSweep &sweep) const {
    auto loop = cast<scf::ForOp>(op);
    Emitter &b = sweep.getEmitter();
    ValueRange arguments = loop.getRegionIterArgs();
    auto carried =
        llvm::filter_to_vector(llvm::seq(op->getNumResults()), [&](unsigned i) {
          return sweep.isActive(arguments[i]) ||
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
      initial.push_back(buildZerosLike(b, capture));
      flags.push_back(b.materialize(false));
    }
    llvm::append_range(initial, flags);
    Operation *placeholder =
        rt::EmptyTapeOp::create(b, b.getType<TapeType>(ArrayRef<Type>()));
    initial.push_back(placeholder->getResult(0));
    auto reverse = scf::ForOp::create(
        b, loop.getLowerBound(), loop.getUpperBound(), loop.getStep(), initial);
    reverse.setUnsignedCmp(loop.getUnsignedCmp());

    b.setInsertionPointToStart(reverse.getBody());
    ReverseSweep body = sweep.nest();
    IRMapping recomputed;
    SmallVector<Operation *> ops;
    if (op->hasAttr(SgradDialect::kCheckpointAttr))
      ops = body.recompute(*loop.getBody(), recomputed);
    else
      ops = llvm::map_to_vector(loop.getBody()->without_terminator(),
                                [](Operation &nested) { return &nested; });
    Values next = ValueRange(reverse.getRegionIterArgs());
    MutableArrayRef<Value> nextFlags =
        MutableArrayRef(next).drop_front(flags.size());
    for (auto [i, cotangent, flag] : llvm::zip(carried, next, nextFlags))
      body.accumulate(recomputed.lookupOrDefault(loop.getYieldedValues()[i]),
                      cotangent, alwaysReached[i] ? true : b.wrap(flag));
    if (failed(body.run(ops)))
      return failure();
    for (auto [i, cotangent, flag] : llvm::zip(carried, next, nextFlags)) {
      cotangent = body.getCotangent(arguments[i]);
      if (!alwaysReached[i])
        flag = b.materialize(body.isReached(arguments[i]));
    }
    for (auto [capture, total, flag] :
         llvm::zip(captures, llvm::drop_begin(next, carried.size()),
                   nextFlags.drop_front(carried.size()))) {
      if (Value gradient = body.lookup(capture))
        total = addGradients(b, total, gradient);
      if (body.isReached(capture).getValue())
        flag = b.materialize(b.wrap(flag) || body.isReached(capture));
    }
    scf::YieldOp::create(b, next);

    // Where a flag is known without the loop, it is left for `simplify` to
    // drop.
    b.setInsertionPointAfter(reverse);
    ValueRange gradients = reverse.getResults();
    Sizes reached = b.wrap(gradients.drop_front(flags.size()));
    for (auto [i, gradient, flag] : llvm::zip(carried, gradients, reached))
      sweep.accumulate(loop.getInitArgs()[i], gradient,
                       alwaysReached[i] ? true : flag);
    Expr runs = buildRunsAtAll(b, loop);
    for (auto [capture, gradient, flag] :
         llvm::zip(captures, gradients.drop_front(carried.size()),
                   llvm::drop_begin(reached, carried.size())))
      sweep.accumulate(capture, gradient,
                       body.isReached(capture).getValue()
                           ? flag
                           : body.isReached(capture) && runs);
    connectByTape(loop, reverse);
    placeholder->erase();
    return success();
  }
};

/// Each branch is computed again, so nothing has to leave the forward one.
struct IfRule : DifferentiableOpInterface::ExternalModel<IfRule, scf::IfOp> {
  LogicalResult buildVjp(Operation *op, ReverseSweep &sweep) const {
    return sweep.branch(
        sweep.copyCondition(op->getOperand(0)),
        [&](ReverseSweep &side, bool isThen) {
          Block &forward = op->getRegion(!isThen).front();
          IRMapping recomputed;
          SmallVector<Operation *> ops = side.recompute(forward, recomputed);
          for (auto [yielded, result] : llvm::zip_equal(
                   forward.getTerminator()->getOperands(), op->getResults()))
            side.accumulate(recomputed.lookupOrDefault(yielded),
                            sweep.lookup(result), sweep.isReached(result));
          return side.run(ops);
        });
  }
};

struct WhileRule
    : DifferentiableOpInterface::ExternalModel<WhileRule, scf::WhileOp> {
  LogicalResult buildVjp(Operation *op, ReverseSweep &) const {
    return emitError(op->getLoc())
           << "cannot differentiate 'scf.while'; count the iterations first, "
              "and use 'scf.for'";
  }
};

/// Other calls have been inlined, so this one has a gradient function, or else
/// is recursive or external.
struct CallRule
    : DifferentiableOpInterface::ExternalModel<CallRule, func::CallOp> {
  LogicalResult buildVjp(Operation *op, ReverseSweep &sweep) const {
    auto lookup = [&](FlatSymbolRefAttr name) {
      return SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(op, name);
    };
    func::FuncOp callee = lookup(cast<func::CallOp>(op).getCalleeAttr());
    // A loop body that is being built lies in no module yet.
    if (!callee)
      return emitError(op->getLoc())
             << "'func.call' is not supported in a 'linalg' body";
    auto name =
        callee->getAttrOfType<FlatSymbolRefAttr>(SgradDialect::kGradientAttr);
    if (!name)
      return emitError(op->getLoc())
             << "cannot differentiate a call of '" << callee.getName()
             << "': it "
             << (callee.isExternal() ? "has no body" : "is recursive")
             << "; give it a 'sgrad.gradient'";

    Emitter &b = sweep.getEmitter();
    auto hasGradient = [](Value value) {
      return isDifferentiable(value.getType());
    };
    Values arguments = op->getOperands();
    llvm::append_range(arguments, op->getResults());
    for (Value result : llvm::make_filter_range(op->getResults(), hasGradient))
      arguments.push_back(sweep.getCotangent(result));
    auto sources = llvm::filter_to_vector(op->getOperands(), hasGradient);
    FunctionType type =
        b.getFunctionType(TypeRange(arguments), ValueRange(sources));
    func::FuncOp gradientFunction = lookup(name);
    if (!gradientFunction || gradientFunction.getFunctionType() != type)
      return emitError(callee.getLoc())
             << "the gradient function " << name << " must exist and have type "
             << type << ": arguments, results and cotangents to gradients";

    auto call = func::CallOp::create(b, gradientFunction, arguments);
    for (auto [source, gradient] : llvm::zip_equal(sources, call.getResults()))
      sweep.accumulate(
          source, [&, source = source, gradient = Value(gradient)] {
            // Nothing makes the user's function keep the pattern.
            return isSparse(source) ? b.infer<MaskAsOp>({gradient, source})
                                    : gradient;
          });
    return success();
  }
};

} // namespace

void registerControlFlowDerivatives(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, scf::SCFDialect *) {
    scf::ForOp::attachInterface<ForRule>(*context);
    scf::IfOp::attachInterface<IfRule>(*context);
    scf::WhileOp::attachInterface<WhileRule>(*context);
  });
  registry.addExtension(+[](MLIRContext *context, func::FuncDialect *) {
    func::CallOp::attachInterface<CallRule>(*context);
  });
}

} // namespace sgrad
