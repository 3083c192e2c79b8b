//===- OutputFiles.h - Files that appear whole or not at all ----*- C++ -*-===//
//
// Internal to the tools.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_IO_OUTPUTFILES_H
#define SPARSEGRAD_IO_OUTPUTFILES_H

#include "llvm/ADT/STLFunctionalExtras.h"

#include <string>
#include <vector>

namespace llvm {
class raw_ostream;
} // namespace llvm

namespace sgrad::io {

/// Whether `path` leads to a pipe, a device or an open descriptor such as
/// /dev/stdout, which must be written to rather than replaced.
bool isStream(const std::string &path);

/// Writes files under temporary names, which a failure or a signal removes.
/// Symbolic links are followed, and what is meant for a stream waits in memory.
/// A failure throws a `runtime::Error` that names the file.
class OutputFiles {
public:
  OutputFiles() = default;
  OutputFiles(const OutputFiles &) = delete;
  OutputFiles &operator=(const OutputFiles &) = delete;
  ~OutputFiles();

  /// Fails if `path` leads to the same file as an earlier one.
  void add(const std::string &path,
           llvm::function_ref<void(llvm::raw_ostream &)> write);
  /// Writes to the streams, and then gives all files their names.
  void commit();

private:
  struct File {
    /// As it was given, and where it leads.
    std::string path, target;
    std::string temporary;
  };
  struct Stream {
    std::string path, content;
  };
  std::vector<File> files;
  std::vector<Stream> streams;
};

} // namespace sgrad::io

#endif // SPARSEGRAD_IO_OUTPUTFILES_H
