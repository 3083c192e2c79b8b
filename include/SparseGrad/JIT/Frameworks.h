//===- Frameworks.h - What a framework asks of a program --------*- C++ -*-===//
//
// Internal to the Python package. To treat a compiled function as one of its
// own ops, a framework must differentiate it any number of times, and trace it
// without running it.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_JIT_FRAMEWORKS_H
#define SPARSEGRAD_JIT_FRAMEWORKS_H

#include "SparseGrad/JIT/Artifact.h"

namespace sgrad {

/// A program whose only public function is `function(arguments...,
/// cotangents...) -> gradients`.
struct Pullback {
  std::string bytecode;
  std::string function;
};

/// `derivative.results` must name the results that have cotangents.
llvm::Expected<Pullback> buildPullback(llvm::StringRef source,
                                       llvm::StringRef name,
                                       const Derivative &derivative);

/// Each size is a Python expression over `size(argument, dim)`,
/// `entries(argument)` and `value(argument)`, or is empty if only running the
/// function tells it.
struct ResultSizes {
  /// Of a sparse result's pattern.
  std::vector<std::string> pattern;
  /// Of a dense result, or of a sparse one's values.
  std::vector<std::string> values;
};

llvm::Expected<std::vector<ResultSizes>>
inferResultSizes(llvm::StringRef source, llvm::StringRef name,
                 llvm::StringRef function);

} // namespace sgrad

#endif // SPARSEGRAD_JIT_FRAMEWORKS_H
