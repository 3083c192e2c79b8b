//===- OutputFiles.h - Files that appear whole or not at all ----*- C++ -*-===//
//
// Internal to the tools.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_IO_OUTPUTFILES_H
#define SPARSEGRAD_IO_OUTPUTFILES_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/FileSystem.h"

#include <vector>

namespace llvm {
class raw_pwrite_stream;
} // namespace llvm

namespace sgrad::io {

/// Writes files under temporary names, which a failure or a signal removes.
/// A failure throws a `runtime::Error` that names the file.
class OutputFiles {
public:
  OutputFiles() = default;
  OutputFiles(const OutputFiles &) = delete;
  OutputFiles &operator=(const OutputFiles &) = delete;
  ~OutputFiles();

  /// Returns the temporary name.
  std::string add(const std::string &path,
                  llvm::function_ref<void(llvm::raw_pwrite_stream &)> write);
  /// Gives all files their names.
  void commit();

private:
  struct File {
    std::string temporary, path;
  };
  std::vector<File> files;
};

} // namespace sgrad::io

#endif // SPARSEGRAD_IO_OUTPUTFILES_H
