//===- Libraries.cpp - The libraries that compiled code calls -------------===//

#include "Libraries.h"

#include "SparseGrad/Runtime/Call.h"

#include <dlfcn.h>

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

} // namespace sgrad
