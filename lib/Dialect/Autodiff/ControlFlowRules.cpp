//===- ControlFlowRules.cpp - Loops, branches and calls -------------------===//

#include "Activity.h"
#include "Autodiff.h"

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
/// of the carried values, the gradients so far of the captured ones, and a
/// tape.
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

    Values initial;
    for (unsigned i : carried)
      initial.push_back(sweep.getCotangent(op->getResult(i)));
    for (Value capture : captures)
      initial.push_back(buildZerosLike(b, capture));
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
    for (auto [i, cotangent] : llvm::zip(carried, next))
      body.accumulate(recomputed.lookupOrDefault(loop.getYieldedValues()[i]),
                      cotangent);
    if (failed(body.run(ops)))
      return failure();
    for (auto [i, cotangent] : llvm::zip(carried, next))
      cotangent = body.getCotangent(arguments[i]);
    for (auto [capture, total] :
         llvm::zip(captures, llvm::drop_begin(next, carried.size())))
      if (Value gradient = body.lookup(capture))
        total = addGradients(b, total, gradient);
    scf::YieldOp::create(b, next);

    b.setInsertionPointAfter(reverse);
    Values sources;
    for (unsigned i : carried)
      sources.push_back(loop.getInitArgs()[i]);
    llvm::append_range(sources, captures);
    for (auto [source, gradient] : llvm::zip(sources, reverse.getResults()))
      sweep.accumulate(source, gradient);
    connectByTape(loop, reverse);
    placeholder->erase();
    return success();
  }
};

/// Each branch is computed again, so nothing has to leave the forward one.
struct IfRule : DifferentiableOpInterface::ExternalModel<IfRule, scf::IfOp> {
  LogicalResult buildVjp(Operation *op, ReverseSweep &sweep) const {
    Emitter &b = sweep.getEmitter();
    Values captures = sweep.getActiveCaptures(op);
    auto reverse = scf::IfOp::create(b, TypeRange(captures), op->getOperand(0),
                                     /*withElseRegion=*/true);
    for (auto [forward, backward] :
         llvm::zip_equal(op->getRegions(), reverse->getRegions())) {
      b.setInsertionPointToStart(&backward.front());
      ReverseSweep branch = sweep.nest();
      IRMapping recomputed;
      SmallVector<Operation *> ops =
          branch.recompute(forward.front(), recomputed);
      for (auto [yielded, result] :
           llvm::zip_equal(forward.front().getTerminator()->getOperands(),
                           op->getResults()))
        branch.accumulate(recomputed.lookupOrDefault(yielded),
                          sweep.lookup(result));
      if (failed(branch.run(ops)))
        return failure();
      scf::YieldOp::create(b, llvm::map_to_vector(captures, [&](Value capture) {
                             return branch.getCotangent(capture);
                           }));
    }
    b.setInsertionPointAfter(reverse);
    for (auto [capture, gradient] :
         llvm::zip_equal(captures, reverse.getResults()))
      sweep.accumulate(capture, gradient);
    return success();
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
