//===- Libraries.cpp - The libraries that compiled code calls -------------===//

#include "Libraries.h"

#include "SparseGrad/Runtime/Call.h"

#include "llvm-c/Core.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>

using namespace llvm;

namespace sgrad {

void *getVectorMathLibrary() {
  static void *library = dlopen("libmvec.so.1", RTLD_NOW);
  return library;
}

std::vector<void *> getLinkedLibraries() {
  static void *runtime = [] {
    Dl_info info;
    dladdr(reinterpret_cast<void *>(&runtime::call), &info);
    return dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  }();
  std::vector<void *> libraries;
  for (void *library : {runtime, getVectorMathLibrary()})
    if (library)
      libraries.push_back(library);
  return libraries;
}

static bool shapesCode(StringRef path) {
  StringRef name = sys::path::filename(path);
  // The CUDA device is loaded only on first use, and has no say in compiling.
  if (name.starts_with("libSparseGradCUDA"))
    return false;
  return name.starts_with("libSparseGrad") || name.starts_with("libMLIR") ||
         name.starts_with("libLLVM") || name.starts_with("libmvec");
}

/// In a wheel, the compiler and LLVM are part of the Python module.
static bool holdsCompiler(const dl_phdr_info &library) {
  auto offset = reinterpret_cast<uintptr_t>(&holdsCompiler) - library.dlpi_addr;
  return any_of(ArrayRef(library.dlpi_phdr, library.dlpi_phnum),
                [&](const auto &segment) {
                  return segment.p_type == PT_LOAD &&
                         offset - segment.p_vaddr < segment.p_memsz;
                });
}

/// A library's build ID is among its notes.
static int addNotes(dl_phdr_info *library, size_t, void *notes) {
  if (!shapesCode(library->dlpi_name) && !holdsCompiler(*library))
    return 0;
  for (const auto &segment : ArrayRef(library->dlpi_phdr, library->dlpi_phnum))
    if (segment.p_type == PT_NOTE)
      static_cast<std::vector<std::string> *>(notes)->emplace_back(
          // NOLINTNEXTLINE(performance-no-int-to-ptr)
          reinterpret_cast<const char *>(library->dlpi_addr + segment.p_vaddr),
          segment.p_memsz);
  return 0;
}

const std::vector<std::string> &identifyLibraries() {
  static const auto identity = [] {
    // Libraries that others have built need not have a build ID.
    unsigned major = 0, minor = 0, patch = 0;
    LLVMGetVersion(&major, &minor, &patch);
    std::vector<std::string> parts = {
        formatv("LLVM {0}.{1}.{2}", major, minor, patch),
        getVectorMathLibrary() ? gnu_get_libc_version() : "no libmvec"};
    dl_iterate_phdr(addNotes, &parts);
    sort(parts);
    return parts;
  }();
  return identity;
}

} // namespace sgrad
