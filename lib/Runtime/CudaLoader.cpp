//===- CudaLoader.cpp - Loads the CUDA device on first use ----------------===//

#include "CudaLoader.h"

#include <dlfcn.h>
#include <filesystem>

namespace sgrad::runtime {

static void *findOpener() {
  constexpr const char *kSymbol = "sgradOpenCudaDevice";
  if (void *linked = dlsym(RTLD_DEFAULT, kSymbol))
    return linked;
  Dl_info self = {};
  dladdr(reinterpret_cast<void *>(&findOpener), &self);
  std::filesystem::path path = self.dli_fname;
  path.replace_filename("libSparseGradCUDA.so");
  if (!std::filesystem::exists(path))
    fail("this build of SparseGrad has no CUDA support: build it where the "
         "CUDA Toolkit 12.8 or later is installed");
  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void *opener = library ? dlsym(library, kSymbol) : nullptr;
  if (opener)
    return opener;
  std::string cause = dlerror();
  if (cause.rfind("libcublas", 0) == 0)
    fail("the CUDA device needs NVIDIA's cuBLAS (", cause,
         "); install the CUDA Toolkit, or for Python nvidia-cublas, which the "
         "extra sparsegrad[cuda] brings");
  fail("cannot load the CUDA device: ", cause);
}

Ref<Device> openCudaDevice(const DeviceOptions &options) {
  static const auto open =
      reinterpret_cast<Device *(*)(const DeviceOptions *)>(findOpener());
  return open(&options);
}

} // namespace sgrad::runtime
