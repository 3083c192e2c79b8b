//===- Autodiff.cpp - Replaces gradient calls by functions ----------------===//

#include "SparseGrad/Transforms/Autodiff.h"
#include "Excerpt.h"
#include "ForwardSweep.h"
#include "Frontend/Inline.h"
#include "Frontend/Prepare.h"
#include "GradientCalls.h"
#include "Lower/Halves.h"
#include "PassSupport.h"
#include "Rewrite/SinkMasks.h"

#include "SparseGrad/Dialect/Ops/ProgramOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/ReverseSweep.h"
#include "SparseGrad/Dialect/ShapeRule.h"

#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_AUTODIFFPASS
#include "SparseGrad/Transforms/Passes.h.inc"

namespace {
class GradientFunctions {
public:
  GradientFunctions(ModuleOp module, bool sinksMasks)
      : symbols(module), inliner(symbols, /*keepCustomGradients=*/true),
        sinksMasks(sinksMasks) {}

  /// Replaces the gradient calls in `function` and in all that it calls.
  LogicalResult expand(func::FuncOp function);

private:
  LogicalResult expand(Operation *call, StringRef calleeName,
                       ArrayRef<int64_t> wrt);
  FailureOr<func::FuncOp> derive(Operation *call, func::FuncOp callee,
                                 ArrayRef<int64_t> wrt);
  LogicalResult appendTangents(Emitter &b, Operation *call, ValueRange inputs,
                               ValueRange given, func::ReturnOp ret);
  /// Finds the functions that a sweep has added by `silence`.
  void updateSymbols() { symbols = SymbolTable(symbols.getOp()); }

  SymbolTable symbols;
  CallInliner inliner;
  bool sinksMasks;
  DenseSet<Operation *> visited;
  DenseMap<std::tuple<OperationName, DictionaryAttr, Type>, func::FuncOp>
      derived;
};
} // namespace

SmallVector<Operation *> findGradientCalls(Operation *root) {
  return llvm::filter_to_vector(collect(root),
                                llvm::IsaPred<ValueAndGradOp, VjpOp, JvpOp>);
}

/// A cotangent or a tangent with the type of its `owner`, and at its pattern.
static FailureOr<Value> conform(Emitter &b, Operation *call, Value seed,
                                Value owner) {
  if (!isa<TensorType>(owner.getType()))
    return seed;
  ShapeRule rule(call, &b);
  for (auto [dim, size, expected] :
       llvm::enumerate(b.getSizes(seed), b.getSizes(owner)))
    rule.require(
        size == expected,
        isa<JvpOp>(call)
            ? "dimension {} of a tangent is {}, but its parameter has {}"
            : "dimension {} of a cotangent is {}, but its result has {}",
        {dim, size, expected});
  if (rule.failed())
    return failure();
  if (isSparse(owner))
    return MaskAsOp::create(b, owner.getType(), seed, owner).getResult();
  return b.cast(isSparse(seed) ? b.infer<ToDenseOp>(seed) : seed,
                owner.getType());
}

static Value buildOne(Emitter &b, Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return b.materialize(1, type);
  return arith::ConstantOp::create(
      b, DenseElementsAttr::get(tensor,
                                b.getFloatAttr(tensor.getElementType(), 1)));
}

/// Makes `ret` return the gradients of `inputs` too.
static LogicalResult appendGradients(Emitter &b, Operation *call,
                                     ValueRange inputs, ValueRange given,
                                     func::ReturnOp ret) {
  bool isVjp = isa<VjpOp>(call);
  Values outputs = ret.getOperands(), cotangents(outputs.size());
  for (auto [output, cotangent] : llvm::zip_equal(outputs, cotangents)) {
    if (!isVjp || !isDifferentiable(output.getType()))
      continue;
    FailureOr<Value> conformed = conform(b, call, given.front(), output);
    if (failed(conformed))
      return failure();
    cotangent = *conformed;
    given = given.drop_front();
  }
  if (!isVjp)
    cotangents[0] = buildOne(b, outputs[0].getType());

  FailureOr<Values> gradients =
      ReverseSweep::pullBack(b, inputs, outputs, cotangents);
  if (succeeded(gradients))
    ret.getOperandsMutable().append(*gradients);
  return gradients;
}

/// Makes `ret` return the tangents of its results too.
LogicalResult GradientFunctions::appendTangents(Emitter &b, Operation *call,
                                                ValueRange inputs,
                                                ValueRange given,
                                                func::ReturnOp ret) {
  Values tangents;
  for (auto [input, tangent] : llvm::zip_equal(inputs, given)) {
    FailureOr<Value> conformed = conform(b, call, tangent, input);
    if (failed(conformed))
      return failure();
    tangents.push_back(*conformed);
  }
  return pushForward(b, inputs, tangents, ret, [&](Operation *scope) {
    updateSymbols();
    for (func::CallOp inner : collect<func::CallOp>(scope))
      if (failed(expand(symbols.lookup<func::FuncOp>(inner.getCallee()))))
        return failure();
    return inliner.run(scope);
  });
}

FailureOr<func::FuncOp> GradientFunctions::derive(Operation *call,
                                                  func::FuncOp callee,
                                                  ArrayRef<int64_t> wrt) {
  Emitter b(call->getLoc(), call->getContext());
  StringRef suffix = isa<VjpOp>(call)   ? "_pullback"
                     : isa<JvpOp>(call) ? "_pushforward"
                                        : "_grad";
  auto function = func::FuncOp::create(
      callee.getLoc(), (callee.getName() + suffix).str(),
      b.getFunctionType(call->getOperandTypes(), call->getResultTypes()));
  function.setPrivate();
  symbols.insert(function, std::next(callee->getIterator()));
  b.setInsertionPointToStart(function.addEntryBlock());
  ValueRange arguments =
      function.getArguments().take_front(callee.getNumArguments());
  ValueRange given = function.getArguments().drop_front(arguments.size());
  auto ret = func::ReturnOp::create(
      b, func::CallOp::create(b, callee, arguments).getResults());
  if (failed(inliner.run(function)))
    return failure();
  if (sinksMasks && failed(sinkMasks(function)))
    return failure();
  // What the function computes beside an inner gradient is differentiated once.
  IRRewriter rewriter(function);
  DominanceInfo dominance(function);
  eliminateCommonSubExpressions(rewriter, dominance, function);
  widenHalves(function);

  Values inputs =
      llvm::map_to_vector(wrt, [&](int64_t i) { return arguments[i]; });
  // Tangents are read first, and cotangents once the results exist.
  b.setInsertionPoint(isa<JvpOp>(call) ? &function.front().front() : ret);
  if (failed(isa<JvpOp>(call) ? appendTangents(b, call, inputs, given, ret)
                              : appendGradients(b, call, inputs, given, ret)))
    return failure();
  eraseDeadOps(function);
  updateSymbols();
  // A gradient function of the user's may hold gradient calls itself.
  if (failed(expand(function)))
    return failure();
  return function;
}

LogicalResult GradientFunctions::expand(Operation *call, StringRef calleeName,
                                        ArrayRef<int64_t> wrt) {
  auto callee = symbols.lookup<func::FuncOp>(calleeName);
  if (failed(expand(callee)))
    return failure();
  OpBuilder builder(call);
  std::tuple key(call->getName(), call->getAttrDictionary(),
                 Type(builder.getTupleType(call->getOperandTypes())));
  if (!derived.contains(key)) {
    if (!findGradientCalls(callee).empty())
      return emitError(call->getLoc())
             << "cannot differentiate '" << calleeName
             << "': it is recursive through its own gradient";
    FailureOr<func::FuncOp> function = derive(call, callee, wrt);
    if (failed(function))
      return failure();
    derived[key] = *function;
  }
  replaceOp(call, func::CallOp::create(builder, call->getLoc(), derived[key],
                                       call->getOperands())
                      .getResults());
  return success();
}

LogicalResult GradientFunctions::expand(func::FuncOp function) {
  if (!visited.insert(function).second)
    return success();
  for (Operation *op : collect(function)) {
    LogicalResult result = success();
    if (auto call = dyn_cast<func::CallOp>(op))
      result = expand(symbols.lookup<func::FuncOp>(call.getCallee()));
    else if (auto valueAndGrad = dyn_cast<ValueAndGradOp>(op))
      result = expand(op, valueAndGrad.getCallee(), valueAndGrad.getWrt());
    else if (auto vjp = dyn_cast<VjpOp>(op))
      result = expand(op, vjp.getCallee(), vjp.getWrt());
    else if (auto jvp = dyn_cast<JvpOp>(op))
      result = expand(op, jvp.getCallee(), jvp.getWrt());
    if (failed(result))
      return failure();
  }
  return success();
}

static LogicalResult expandAll(ModuleOp module, bool sinksMasks) {
  GradientFunctions gradients(module, sinksMasks);
  for (auto original : llvm::to_vector(module.getOps<func::FuncOp>()))
    if (failed(gradients.expand(original)))
      return failure();
  return success();
}

/// Preparing may have changed the layouts in the type of `holder`.
static void replaceByCall(Operation *call, func::FuncOp holder) {
  Emitter b(call);
  auto conform = [&](ValueRange values, TypeRange types) {
    Values converted;
    for (auto [value, type] : llvm::zip_equal(values, types))
      converted.push_back(
          value.getType() == type
              ? value
              : sparse_tensor::ConvertOp::create(b, type, value));
    return converted;
  };
  auto replacement = func::CallOp::create(
      b, call->getLoc(), holder,
      conform(call->getOperands(), holder.getArgumentTypes()));
  replaceOp(call, conform(replacement.getResults(), call->getResultTypes()));
}

LogicalResult expandGradientCalls(ModuleOp module, ArrayRef<Operation *> calls,
                                  bool sinksMasks) {
  Excerpt excerpt(module);
  SmallVector<func::FuncOp> holders;
  for (auto [number, call] : llvm::enumerate(calls))
    holders.push_back(excerpt.add(
        call->getLoc(), "gradient" + Twine(number), call->getOperandTypes(),
        [&, call = call](Emitter &b, ValueRange arguments) -> Values {
          return clone(b, call, call->getResultTypes(), arguments)
              ->getResults();
        }));
  if (failed(prepare(excerpt.getModule(), /*keepsForeignOps=*/true)) ||
      failed(expandAll(excerpt.getModule(), sinksMasks)))
    return failure();
  // Unless it fills blocks, a holder only passes its arguments on.
  SymbolTable symbols(excerpt.getModule());
  for (func::FuncOp &holder : holders)
    if (holder.front().getOperations().size() == 2)
      holder = symbols.lookup<func::FuncOp>(
          cast<func::CallOp>(holder.front().front()).getCallee());
  if (failed(excerpt.moveBack(holders)))
    return failure();
  for (auto [call, holder] : llvm::zip_equal(calls, holders))
    replaceByCall(call, holder);
  return success();
}

namespace {
struct AutodiffPass : impl::AutodiffPassBase<AutodiffPass> {
  using Base::Base;

  FailureOr<func::FuncOp> addEntryPoint() {
    auto primal = getOperation().lookupSymbol<func::FuncOp>(function);
    if (!primal)
      return getOperation().emitError()
             << "there is no function '" << function << "'";
    SmallVector<int64_t> parameters(wrt.begin(), wrt.end());
    if (parameters.empty())
      for (auto [index, type] : llvm::enumerate(primal.getArgumentTypes()))
        if (isDifferentiable(type))
          parameters.push_back(index);
    return addVjpFunction(primal, parameters);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    Operation *scope = module;
    if (!function.empty()) {
      FailureOr<func::FuncOp> entry = addEntryPoint();
      if (failed(entry))
        return signalPassFailure();
      scope = *entry;
    }
    if (failed(prepares ? expandGradientCalls(module, findGradientCalls(scope),
                                              sinksMasks)
                        : expandAll(module, sinksMasks)))
      signalPassFailure();
  }
};
} // namespace

} // namespace sgrad
