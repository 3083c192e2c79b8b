//===- Source.cpp - A module as the host hands it over --------------------===//

#include "Source.h"

#include "SparseGrad/Conversion/RuntimeTypes.h"
#include "SparseGrad/InitAll.h"
#include "SparseGrad/Parser.h"
#include "SparseGrad/Transforms/Autodiff.h"

using namespace mlir;

namespace sgrad {

ErrorCollector::ErrorCollector(MLIRContext *context)
    : handler(context, [this](Diagnostic &diagnostic) {
        if (diagnostic.getSeverity() != DiagnosticSeverity::Error)
          return failure();
        errors += (errors.empty() ? "" : "\n") +
                  formatSite(diagnostic.getLocation()) +
                  ": error: " + diagnostic.str();
        return success();
      }) {}

llvm::Error ErrorCollector::takeError() {
  return llvm::createStringError(errors.empty() ? "error: compilation failed"
                                                : errors);
}

llvm::Expected<ParsedModule> parseModule(StringRef source, StringRef name) {
  DialectRegistry registry;
  registerDialects(registry);
  // The host's process gets no thread pool from us.
  auto context =
      std::make_unique<MLIRContext>(registry, MLIRContext::Threading::DISABLED);
  ErrorCollector errors(context.get());
  llvm::SourceMgr sources;
  OwningOpRef<ModuleOp> module =
      parseProgram(source, name, sources, context.get());
  if (!module)
    return errors.takeError();
  return ParsedModule{std::move(context), std::move(module)};
}

/// Adds a private function that calls `function` and returns only `results`.
static FailureOr<func::FuncOp> selectResults(func::FuncOp function,
                                             ArrayRef<int64_t> results) {
  std::string name = function.getName().str();
  SmallVector<Type> types;
  for (int64_t result : results) {
    if (result < 0 || result >= function.getNumResults())
      return emitError(function.getLoc())
             << "'" << function.getName() << "' has no result " << result;
    types.push_back(function.getResultTypes()[result]);
    name += "." + std::to_string(result);
  }
  ImplicitLocOpBuilder b(function.getLoc(), function.getContext());
  auto selection = func::FuncOp::create(
      b, name, b.getFunctionType(function.getArgumentTypes(), types));
  selection.setPrivate();
  SymbolTable(function->getParentOp()).insert(selection);
  b.setInsertionPointToStart(selection.addEntryBlock());
  auto call = func::CallOp::create(b, function, selection.getArguments());
  func::ReturnOp::create(b, llvm::map_to_vector(results, [&](int64_t k) {
                           return Value(call.getResult(k));
                         }));
  return selection;
}

LogicalResult addDerivatives(ModuleOp module, const CompileOptions &options) {
  auto originals = llvm::to_vector(module.getOps<func::FuncOp>());
  for (const Derivative &derivative : options.derivatives) {
    auto function = module.lookupSymbol<func::FuncOp>(derivative.function);
    if (!function || function.isExternal())
      return emitError(module.getLoc())
             << "there is no function '" << derivative.function
             << "' to differentiate";
    if (!derivative.results.empty()) {
      FailureOr<func::FuncOp> selection =
          selectResults(function, derivative.results);
      if (failed(selection))
        return failure();
      function = *selection;
    }
    if (derivative.split
            ? failed(addSuspendingFunction(function, derivative.wrt))
            : failed(addVjpFunction(function, derivative.wrt)))
      return failure();
  }
  if (options.onlyDerivatives)
    for (func::FuncOp function : originals)
      function.setPrivate();
  return success();
}

} // namespace sgrad
