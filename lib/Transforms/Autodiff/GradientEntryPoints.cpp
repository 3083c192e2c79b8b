//===- GradientEntryPoints.cpp - Entry points that give gradients ---------===//

#include "PassSupport.h"
#include "SparseGrad/Transforms/Autodiff.h"

#include "SparseGrad/Dialect/Ops/ProgramOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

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

} // namespace sgrad
