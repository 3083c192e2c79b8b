//===- Source.h - A module as the host hands it over ------------*- C++ -*-===//

#ifndef SPARSEGRAD_JIT_SOURCE_H
#define SPARSEGRAD_JIT_SOURCE_H

#include "SparseGrad/JIT/Artifact.h"

#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/OwningOpRef.h"

namespace sgrad {

/// Gathers a context's errors while it lives, and passes other diagnostics on.
class ErrorCollector {
public:
  explicit ErrorCollector(mlir::MLIRContext *context);
  llvm::Error takeError();

private:
  std::string errors;
  mlir::ScopedDiagnosticHandler handler;
};

struct ParsedModule {
  std::unique_ptr<mlir::MLIRContext> context;
  mlir::OwningOpRef<mlir::ModuleOp> module;
};

llvm::Expected<ParsedModule> parseModule(llvm::StringRef source,
                                         llvm::StringRef name);

/// Adds the functions that `options.derivatives` asks for.
mlir::LogicalResult addDerivatives(mlir::ModuleOp module,
                                   const CompileOptions &options);

} // namespace sgrad

#endif // SPARSEGRAD_JIT_SOURCE_H
