//===- ControlFlowRules.cpp - Branches and calls --------------------------===//

#include "Rules.h"

#include "SparseGrad/Dialect/Ops/SparseOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace sgrad {

/// Nothing makes the user's `function` keep the sizes or the pattern.
static Value conformGradient(Emitter &b, Value gradient, Value source,
                             StringRef function) {
  if (isSparse(source))
    return b.infer<MaskAsOp>({gradient, source});
  if (isa<TensorType>(source.getType()))
    for (auto [dim, size, expected] :
         llvm::enumerate(b.getSizes(gradient), b.getSizes(source)))
      b.check(size == expected,
              "dimension {} of a gradient from '" + function +
                  "' is {}, but its parameter has {}",
              {dim, size, expected});
  return gradient;
}

namespace {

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
            return conformGradient(b, gradient, source, name.getValue());
          });
    return success();
  }
};

} // namespace

void registerControlFlowDerivatives(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, scf::SCFDialect *) {
    scf::IfOp::attachInterface<IfRule>(*context);
  });
  registry.addExtension(+[](MLIRContext *context, func::FuncDialect *) {
    func::CallOp::attachInterface<CallRule>(*context);
  });
}

} // namespace sgrad
