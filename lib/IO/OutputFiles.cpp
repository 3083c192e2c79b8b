//===- OutputFiles.cpp - Files that appear whole or not at all ------------===//

#include "SparseGrad/IO/OutputFiles.h"

#include "SparseGrad/Runtime/Error.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"
#include "llvm/Support/raw_ostream.h"

#include <unistd.h>

namespace sgrad::io {

namespace fs = llvm::sys::fs;

static void check(std::error_code error, const std::string &path) {
  if (error)
    runtime::fail(path, ": cannot write the file: ", error.message());
}

OutputFiles::~OutputFiles() {
  for (const File &file : files) {
    std::ignore = fs::remove(file.temporary);
    llvm::sys::DontRemoveFileOnSignal(file.temporary);
  }
}

std::string
OutputFiles::add(const std::string &path,
                 llvm::function_ref<void(llvm::raw_pwrite_stream &)> write) {
  if (fs::is_directory(path))
    check(std::make_error_code(std::errc::is_a_directory), path);
  // The folder stays out of the model, where each % is a wildcard.
  llvm::SmallString<32> name;
  fs::createUniquePath(".sgrad-%%%%%%%%%%%%", name, /*MakeAbsolute=*/false);
  llvm::SmallString<256> temporary = llvm::sys::path::parent_path(path);
  llvm::sys::path::append(temporary, name);

  llvm::sys::RemoveFileOnSignal(temporary);
  int descriptor = -1;
  check(fs::openFileForWrite(temporary, descriptor, fs::CD_CreateNew), path);
  files.push_back({std::string(temporary), path});

  llvm::raw_fd_ostream out(descriptor, /*shouldClose=*/true);
  // A stream that dies with an error ends the process.
  llvm::scope_exit close([&] {
    out.close();
    out.clear_error();
  });
  write(out);
  out.flush();
  check(out.error(), path);
  if (fsync(descriptor) != 0)
    check(llvm::errnoAsErrorCode(), path);
  return files.back().temporary;
}

void OutputFiles::commit() {
  for (const File &file : files)
    check(fs::rename(file.temporary, file.path), file.path);
}

} // namespace sgrad::io
