//===- Libraries.cpp - Stands in for CUDA's loading of kernels ------------===//

#include "Harness.h"
#include "Streams.h"

#include <cstdio>
#include <memory>

// NOLINTNEXTLINE(readability-identifier-naming): the name is CUDA's.
struct CUlib_st {
  simt::LoadedModule kernels;
};

static std::string (*moduleLoader)(const char *,
                                   simt::LoadedModule &) = nullptr;

void simt::setModuleLoader(std::string (*loader)(const char *,
                                                 LoadedModule &)) {
  moduleLoader = loader;
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code,
                                cudaJitOption *jitOptions, void **jitValues,
                                unsigned numJitOptions,
                                cudaLibraryOption *options, void **values,
                                unsigned numOptions) {
  simt::Lock lock(simt::mutex);
  auto loaded = std::make_unique<CUlib_st>();
  std::string error =
      moduleLoader
          ? moduleLoader(static_cast<const char *>(code), loaded->kernels)
          : "this program cannot load generated kernels";
  if (error.empty()) {
    *library = loaded.release();
    return cudaSuccess;
  }
  std::map<cudaJitOption, void *> given;
  for (unsigned i = 0; i < numJitOptions; ++i)
    given[jitOptions[i]] = jitValues[i];
  std::snprintf(static_cast<char *>(given[cudaJitErrorLogBuffer]),
                uintptr_t(given[cudaJitErrorLogBufferSizeBytes]), "%s",
                error.c_str());
  return cudaErrorInvalidPtx;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t library,
                                 const char *name) {
  auto found = library->kernels.find(name);
  if (found == library->kernels.end())
    return cudaErrorSymbolNotFound;
  *kernel = reinterpret_cast<cudaKernel_t>(&found->second);
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block,
                             void **arguments, size_t sharedBytes,
                             cudaStream_t stream) {
  const auto *loaded = static_cast<const simt::LoadedKernel *>(kernel);
  std::vector<int64_t> slots(loaded->numParameters);
  for (size_t i = 0; i < slots.size(); ++i)
    slots[i] = *static_cast<const int64_t *>(arguments[i]);
  return simt::enqueueKernel({grid, block, sharedBytes, stream},
                             slots.size() * sizeof(int64_t),
                             [=] { loaded->run(slots.data()); });
}
