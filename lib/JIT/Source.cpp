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

LogicalResult addDerivatives(ModuleOp module, const CompileOptions &options) {
  auto originals = llvm::to_vector(module.getOps<func::FuncOp>());
  for (const Derivative &derivative : options.derivatives) {
    auto function = module.lookupSymbol<func::FuncOp>(derivative.function);
    if (!function || function.isExternal())
      return emitError(module.getLoc())
             << "there is no function '" << derivative.function
             << "' to differentiate";
    if (derivative.split ? failed(addSplitFunctions(function, derivative.wrt))
                         : failed(addVjpFunction(function, derivative.wrt)))
      return failure();
  }
  if (options.onlyDerivatives)
    for (func::FuncOp function : originals)
      function.setPrivate();
  return success();
}

} // namespace sgrad
