//===- Program.h - The compiled entry point ---------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TOOLS_RUN_PROGRAM_H
#define SPARSEGRAD_TOOLS_RUN_PROGRAM_H

#include "Options.h"

#include "SparseGrad/Runtime/Call.h"

namespace sgrad::run {

/// With gradients, the function takes the entry point's arguments and then the
/// cotangents, and gives its results and then the gradients. In forward mode,
/// tangents take the place of both.
struct Program {
  /// Keeps the function's code alive.
  std::shared_ptr<const void> engine;
  const SgradFunction *function = nullptr;
  std::string entry;
  /// The `sgrad.name` of each of the entry point's parameters, or empty.
  std::vector<std::string> parameterNames;
  /// One for each result and derivative.
  std::vector<std::string> outputNames;
  std::vector<int64_t> wrt;
  size_t numResults = 0;
  /// For each of the function's types, what `getBlockSizes` gives.
  std::vector<runtime::Shape> blocks;

  size_t getNumParameters() const { return parameterNames.size(); }
};

Program compileProgram(const Options &options);

inline bool isFloat(SgradElement element) {
  return runtime::getElementInfo(element).kind == runtime::ElementKind::Float;
}

} // namespace sgrad::run

#endif // SPARSEGRAD_TOOLS_RUN_PROGRAM_H
