//===- ObjectFile.h - Compiling ahead of time -------------------*- C++ -*-===//
//
// Internal to sgrad-compile.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_JIT_OBJECTFILE_H
#define SPARSEGRAD_JIT_OBJECTFILE_H

#include "SparseGrad/JIT/Engine.h"

namespace sgrad {

struct ObjectFile {
  /// Position-independent code that needs only the runtime and libm.
  llvm::SmallVector<char, 0> bytes;
  /// Declares the `SgradFunction` of each public function, in C.
  std::string header;
};

/// The symbol of function `f` is `<prefix>_f`. `cpu` is empty for any processor
/// of this architecture, `native`, or one of LLVM's names.
llvm::Expected<ObjectFile> compileToObject(llvm::StringRef source,
                                           llvm::StringRef name,
                                           const CompileOptions &options,
                                           llvm::StringRef prefix,
                                           llvm::StringRef cpu);

} // namespace sgrad

#endif // SPARSEGRAD_JIT_OBJECTFILE_H
