//===- Tool.h - How the tools end -------------------------------*- C++ -*-===//
//
// Internal to the tools.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_IO_TOOL_H
#define SPARSEGRAD_IO_TOOL_H

#include "llvm/ADT/STLFunctionalExtras.h"

namespace sgrad::io {

/// Thrown once diagnostics have said all there is to say.
struct Reported {};

/// Runs a tool's `body`, prints its failure, and returns the exit status.
int runTool(llvm::function_ref<void()> body);

} // namespace sgrad::io

#endif // SPARSEGRAD_IO_TOOL_H
