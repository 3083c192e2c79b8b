//===- GradientEntryPoints.cpp - Entry points that give gradients ---------===//

#include "PassSupport.h"
#include "SparseGrad/Transforms/Autodiff.h"

#include "SparseGrad/Dialect/Ops/ProgramOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace sgrad {

/// `primal`'s name with `suffix`, unless the module has that name already.
static FailureOr<std::string> getFreeName(func::FuncOp primal,
                                          StringRef suffix) {
  std::string name = (primal.getName() + suffix).str();
  if (Operation *existing =
          primal->getParentOfType<ModuleOp>().lookupSymbol(name))
    return emitError(existing->getLoc())
           << "'" << name << "' is needed for the gradient of '"
           << primal.getName() << "'; rename it";
  return name;
}

/// Adds an empty public function, named after `primal`, to the end of its
/// module.
static FailureOr<func::FuncOp> addFunction(func::FuncOp primal,
                                           StringRef suffix,
                                           TypeRange parameters,
                                           TypeRange results) {
  FailureOr<std::string> name = getFreeName(primal, suffix);
  if (failed(name))
    return failure();
  auto module = primal->getParentOfType<ModuleOp>();
  auto builder = OpBuilder::atBlockEnd(module.getBody());
  auto function =
      func::FuncOp::create(builder, primal.getLoc(), *name,
                           builder.getFunctionType(parameters, results));
  function.addEntryBlock();
  return function;
}

/// Gives `function`'s leading parameters and results the names of `primal`'s.
static void copyNames(func::FuncOp primal, func::FuncOp function) {
  for (unsigned i : llvm::seq(primal.getNumArguments())) {
    function.setArgAttrs(i, primal.getArgAttrDict(i));
    // The backward pass may read the argument.
    function.removeArgAttr(i, SgradDialect::kDonateAttr);
  }
  for (unsigned i : llvm::seq(primal.getNumResults()))
    function.setResultAttrs(i, primal.getResultAttrDict(i));
}

/// Adds a vjp function for `function`, which differentiates `callee`.
static FailureOr<func::FuncOp> addVjpOf(func::FuncOp callee,
                                        func::FuncOp function, StringRef suffix,
                                        ArrayRef<int64_t> wrt) {
  FunctionType type = function.getFunctionType();
  if (failed(
          verifyWrt(type, wrt, [&] { return emitError(function.getLoc()); })))
    return failure();
  SmallVector<Type> parameters(type.getInputs()), results(type.getResults());
  llvm::append_range(
      parameters, llvm::make_filter_range(type.getResults(), isDifferentiable));
  for (int64_t index : wrt)
    results.push_back(type.getInput(index));

  FailureOr<func::FuncOp> vjp =
      addFunction(function, suffix, parameters, results);
  if (failed(vjp))
    return failure();
  copyNames(function, *vjp);
  function.getContext()->loadDialect<SgradDialect>();
  auto b = ImplicitLocOpBuilder::atBlockEnd(
      withOrigin(function.getLoc(),
                 "in the gradient of '" + function.getName() + "',"),
      &vjp->front());
  auto call =
      VjpOp::create(b, results, callee.getName(), vjp->getArguments(), wrt);
  func::ReturnOp::create(b, call.getResults());
  return vjp;
}

FailureOr<func::FuncOp> addVjpFunction(func::FuncOp function,
                                       ArrayRef<int64_t> wrt) {
  return addVjpOf(function, function, "_vjp", wrt);
}

LogicalResult addSuspendingFunction(func::FuncOp function,
                                    ArrayRef<int64_t> wrt) {
  FailureOr<std::string> backward = getFreeName(function, "_backward");
  FailureOr<func::FuncOp> marked =
      addFunction(function, ".suspending", function.getArgumentTypes(),
                  function.getResultTypes());
  if (failed(backward) || failed(marked))
    return failure();
  marked->setPrivate();
  function.getContext()->loadDialect<SgradDialect>();
  auto b =
      ImplicitLocOpBuilder::atBlockEnd(function.getLoc(), &marked->front());
  ValueRange results =
      func::CallOp::create(b, function, marked->getArguments()).getResults();
  // Differentiation puts all backward ops after the last forward one.
  rt::SuspendOp::create(b, results, *backward, function.getNumArguments(),
                        results.size());
  func::ReturnOp::create(b, results);
  return addVjpOf(*marked, function, "_forward", wrt);
}

namespace {
/// Sorts a vjp function's ops into a forward and a backward part.
struct Cut {
  Cut(func::FuncOp vjp, unsigned numArguments, unsigned numResults);

  /// Makes `value` available to the backward part.
  void require(Value value);
  void requireOperands(Operation *op) {
    for (Value input : getInputs(op))
      require(input);
  }

  ValueRange results, gradients, cotangents;
  DenseSet<Operation *> forward, backward;
  llvm::SetVector<Value> saved;
};
} // namespace

Cut::Cut(func::FuncOp vjp, unsigned numArguments, unsigned numResults) {
  Block &block = vjp.front();
  cotangents = block.getArguments().drop_front(numArguments);
  results = block.getTerminator()->getOperands().take_front(numResults);
  gradients = block.getTerminator()->getOperands().drop_front(numResults);

  // Whatever a cotangent does not reach can run forwards, and must if it has an
  // effect or leads to a result.
  DenseSet<Value> late(cotangents.begin(), cotangents.end());
  auto isLate = [&](Operation *op) {
    return op
        ->walk([&](Operation *nested) {
          return llvm::any_of(nested->getOperands(),
                              [&](Value v) { return late.contains(v); })
                     ? WalkResult::interrupt()
                     : WalkResult::advance();
        })
        .wasInterrupted();
  };
  for (Operation &op : block.without_terminator()) {
    if (isLate(&op))
      late.insert_range(op.getResults());
    (isLate(&op) ? backward : forward).insert(&op);
  }
  SGRAD_ASSERT(
      llvm::none_of(results, [&](Value v) { return late.contains(v); }));
  for (Operation &op : block.without_terminator())
    if (!forward.contains(&op))
      requireOperands(&op);
  for (Value gradient : gradients)
    require(gradient);
}

void Cut::require(Value value) {
  Operation *op = value.getDefiningOp();
  if (op ? !forward.contains(op) : llvm::is_contained(cotangents, value))
    return;
  // A rulebook or a tape cannot cross an entry point, so it is made again.
  if (!op ||
      !(isHandle(value.getType()) || op->hasTrait<OpTrait::ConstantLike>()))
    saved.insert(value);
  else if (backward.insert(op).second)
    requireOperands(op);
}

/// Fills `function` with those ops of `vjp` that are in `ops`.
static void fill(func::FuncOp function, func::FuncOp vjp,
                 const DenseSet<Operation *> &ops, ValueRange parameters,
                 ValueRange results) {
  auto b =
      ImplicitLocOpBuilder::atBlockEnd(function.getLoc(), &function.front());
  IRMapping mapping;
  mapping.map(parameters, function.getArguments());
  for (Operation &op : vjp.front()) {
    if (!ops.contains(&op))
      continue;
    b.clone(op, mapping);
    // An op that is made again may also have results that were saved.
    mapping.map(parameters, function.getArguments());
  }
  func::ReturnOp::create(b, llvm::map_to_vector(results, [&](Value v) {
                           return mapping.lookup(v);
                         }));
}

FailureOr<std::pair<func::FuncOp, func::FuncOp>>
addSplitFunctions(func::FuncOp function, ArrayRef<int64_t> wrt, bool optimize) {
  OwningOpRef<ModuleOp> scratch = function->getParentOfType<ModuleOp>().clone();
  auto primal = scratch->lookupSymbol<func::FuncOp>(function.getName());
  for (auto other : scratch->getOps<func::FuncOp>())
    other.setPrivate();
  // The module may have a vjp function already.
  SymbolTable symbols(*scratch);
  if (Operation *taken = symbols.lookup((function.getName() + "_vjp").str());
      taken && failed(symbols.renameToUnique(taken, {})))
    return failure();
  FailureOr<func::FuncOp> vjp = addVjpFunction(primal, wrt);
  PassManager passes(function.getContext());
  PipelineOptions options;
  options.optimize = optimize;
  buildDifferentiationPipeline(passes, options);
  // A forward branch that is merged with a backward one could not be cut.
  passes.addNestedPass<func::FuncOp>(
      createSimplifyPass({/*controlFlow=*/false}));
  if (failed(vjp) || failed(passes.run(*scratch)))
    return failure();
  if (!collect<func::CallOp>(*vjp).empty())
    return emitError(function.getLoc())
           << "cannot split a function that makes recursive calls";

  Cut cut(*vjp, function.getNumArguments(), function.getNumResults());
  ValueRange arguments =
      vjp->getArguments().take_front(function.getNumArguments());
  Values outputs = cut.results, inputs = llvm::to_vector(cut.saved);
  llvm::append_range(outputs, cut.saved);
  llvm::append_range(inputs, cut.cotangents);
  FailureOr<func::FuncOp> forward =
      addFunction(function, "_forward", arguments, TypeRange(outputs));
  if (failed(forward))
    return failure();
  fill(*forward, *vjp, cut.forward, arguments, outputs);
  copyNames(function, *forward);
  FailureOr<func::FuncOp> backward =
      addFunction(function, "_backward", TypeRange(inputs), cut.gradients);
  if (failed(backward))
    return failure();
  fill(*backward, *vjp, cut.backward, inputs, cut.gradients);
  for (PrintOp print : collect<PrintOp>(*backward))
    print.erase();
  return std::pair(*forward, *backward);
}

} // namespace sgrad
