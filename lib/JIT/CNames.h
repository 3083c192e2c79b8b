//===- CNames.h - Names of compiled functions in C --------------*- C++ -*-===//

#ifndef SPARSEGRAD_JIT_CNAMES_H
#define SPARSEGRAD_JIT_CNAMES_H

#include "SparseGrad/JIT/Artifact.h"

namespace sgrad {

/// Replaces each character that an identifier cannot have by an underscore.
std::string toIdentifier(const llvm::Twine &text);

/// Sets each function's symbol to `<prefix>_<name>`. Fails if two would be the
/// same, or if one already means something to a C or C++ program.
llvm::Error assignCNames(llvm::MutableArrayRef<Artifact::Function> functions,
                         llvm::StringRef prefix);

} // namespace sgrad

#endif // SPARSEGRAD_JIT_CNAMES_H
