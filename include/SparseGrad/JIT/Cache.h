//===- Cache.h - Keeps artifacts on disk ------------------------*- C++ -*-===//

#ifndef SPARSEGRAD_JIT_CACHE_H
#define SPARSEGRAD_JIT_CACHE_H

#include "SparseGrad/JIT/Artifact.h"

namespace sgrad {

/// `SPARSEGRAD_CACHE_DIR` if it is set, and else `sparsegrad` in the user's
/// cache folder. Empty if nothing is to be cached.
std::string getCacheFolder();

/// `compileArtifact` for this processor, unless `folder` has the result. Any
/// number of threads and processes may share a folder. An entry that cannot be
/// read or written only costs time. Nothing is cached if `folder` is empty, or
/// with `CompileOptions::configurePasses`.
llvm::Expected<Artifact> compileCached(llvm::StringRef folder,
                                       llvm::StringRef source,
                                       llvm::StringRef name,
                                       const CompileOptions &options = {});

} // namespace sgrad

#endif // SPARSEGRAD_JIT_CACHE_H
