//===- Parser.h - Reading a user's program ----------------------*- C++ -*-===//

#ifndef SPARSEGRAD_PARSER_H
#define SPARSEGRAD_PARSER_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/SourceMgr.h"

namespace sgrad {

/// How deep regions, and brackets in text, may nest.
constexpr int64_t kMaxNesting = 5000;

/// Runs `fn` on a stack that MLIR's recursion over such a program fits in,
/// whatever the caller's is.
void runOnDeepStack(llvm::function_ref<void()> fn);

/// `source` as MLIR's lexer needs it: without a byte-order mark, and with a
/// null at its end.
std::unique_ptr<llvm::MemoryBuffer> copySource(llvm::StringRef source,
                                               llvm::StringRef name);

/// The first text in the main buffer that is known to crash MLIR's parser or a
/// verifier.
std::optional<llvm::SMDiagnostic>
findParserHazard(const llvm::SourceMgr &sources);

/// Adds text or bytecode to `sources`, and parses it. Null after an error,
/// which goes to the context's handlers.
mlir::OwningOpRef<mlir::ModuleOp> parseProgram(llvm::StringRef source,
                                               llvm::StringRef name,
                                               llvm::SourceMgr &sources,
                                               mlir::MLIRContext *context);

} // namespace sgrad

#endif // SPARSEGRAD_PARSER_H
