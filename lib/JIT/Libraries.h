//===- Libraries.h - The libraries that compiled code calls -----*- C++ -*-===//

#ifndef SPARSEGRAD_JIT_LIBRARIES_H
#define SPARSEGRAD_JIT_LIBRARIES_H

#include <string>
#include <vector>

namespace sgrad {

/// A handle for `dlsym` to the C library's vector functions, or null if it has
/// none.
void *getVectorMathLibrary();

/// That handle, if any, and one to the runtime with the libraries that it uses.
/// A host such as Python keeps them all out of the process's global scope.
std::vector<void *> getLinkedLibraries();

/// Versions and build IDs that tell this process's SparseGrad, MLIR, LLVM and
/// libmvec from any other. They are read from memory, since the files may have
/// been replaced.
const std::vector<std::string> &identifyLibraries();

} // namespace sgrad

#endif // SPARSEGRAD_JIT_LIBRARIES_H
