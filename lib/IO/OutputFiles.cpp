//===- OutputFiles.cpp - Files that appear whole or not at all ------------===//

#include "SparseGrad/IO/OutputFiles.h"

#include "SparseGrad/Runtime/Error.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Signals.h"
#include "llvm/Support/raw_ostream.h"

#include <filesystem>
#include <unistd.h>

namespace sgrad::io {

namespace fs = llvm::sys::fs;
using Writer = llvm::function_ref<void(llvm::raw_ostream &)>;

static void check(std::error_code error, const std::string &path) {
  if (error)
    runtime::fail(path, ": cannot write the file: ", error.message());
}

/// The absolute name of the file that `path` leads to, which need not exist.
/// Nothing if it leads through /proc, whose links stand for open descriptors.
static std::optional<std::filesystem::path>
followLinks(const std::string &path) {
  constexpr int kMaxLinks = 40;
  std::error_code error;
  std::filesystem::path target = std::filesystem::absolute(path, error);
  for (int links = 0; !error && links < kMaxLinks; ++links) {
    std::filesystem::path folder =
        std::filesystem::canonical(target.parent_path(), error);
    check(error, path);
    if (llvm::StringRef(folder.native()).starts_with("/proc/"))
      return std::nullopt;
    target = folder / target.filename();
    if (!fs::is_symlink_file(target.native()))
      return target;
    target = folder / std::filesystem::read_symlink(target, error);
  }
  check(error ? error
              : std::make_error_code(std::errc::too_many_symbolic_link_levels),
        path);
  return std::nullopt;
}

bool isStream(const std::string &path) {
  bool isPipeOrDevice = false;
  std::ignore = fs::is_other(path, isPipeOrDevice);
  return isPipeOrDevice || !followLinks(path);
}

/// Closes `descriptor`, also if `write` throws.
static void writeAndClose(int descriptor, const std::string &path,
                          Writer write) {
  llvm::raw_fd_ostream out(descriptor, /*shouldClose=*/true);
  // A stream that dies with an error ends the process.
  llvm::scope_exit close([&] {
    out.close();
    out.clear_error();
  });
  write(out);
  out.flush();
  check(out.error(), path);
  // Pipes and devices cannot be synchronised.
  if (fsync(descriptor) != 0 && errno != EINVAL)
    check(llvm::errnoAsErrorCode(), path);
}

OutputFiles::~OutputFiles() {
  for (const File &file : files) {
    std::ignore = fs::remove(file.temporary);
    llvm::sys::DontRemoveFileOnSignal(file.temporary);
  }
}

void OutputFiles::add(const std::string &path, Writer write) {
  if (fs::is_directory(path))
    check(std::make_error_code(std::errc::is_a_directory), path);
  if (isStream(path)) {
    streams.push_back({path, {}});
    llvm::raw_string_ostream out(streams.back().content);
    return write(out);
  }
  std::filesystem::path target = followLinks(path).value_or(path);
  for (const File &file : files)
    if (file.target == target)
      runtime::fail(file.path, " and ", path, " must be different files");

  // The folder stays out of the model, where each % is a wildcard.
  llvm::SmallString<32> name;
  fs::createUniquePath(".sgrad-%%%%%%%%%%%%", name, /*MakeAbsolute=*/false);
  std::string temporary = target.parent_path() / name.c_str();
  llvm::sys::RemoveFileOnSignal(temporary);
  int descriptor = -1;
  check(fs::openFileForWrite(temporary, descriptor, fs::CD_CreateNew), path);
  files.push_back({path, target, temporary});
  // A private file stays private. Not every file system has permissions.
  if (llvm::ErrorOr<fs::perms> permissions = fs::getPermissions(path))
    std::ignore = fs::setPermissions(descriptor, *permissions & fs::all_all);
  writeAndClose(descriptor, path, write);
}

void OutputFiles::commit() {
  for (const Stream &stream : streams) {
    int descriptor = -1;
    check(fs::openFileForWrite(stream.path, descriptor, fs::CD_OpenExisting,
                               fs::OF_Append),
          stream.path);
    writeAndClose(descriptor, stream.path,
                  [&](llvm::raw_ostream &out) { out << stream.content; });
  }
  for (const File &file : files)
    check(fs::rename(file.temporary, file.target), file.path);
}

} // namespace sgrad::io
