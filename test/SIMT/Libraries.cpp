//===- Libraries.cpp - Stands in for CUDA's loading of kernels ------------===//

#include "Ptx/Warp.h"
#include "Streams.h"

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <memory>

using namespace simt;

// NOLINTNEXTLINE(readability-identifier-naming): the name is CUDA's.
struct CUlib_st : ptx::Module {};

/// Writes a module into the folder that SGRAD_SIMT_PTX names, if any.
static void save(const std::string &text) {
  if (const char *folder = std::getenv("SGRAD_SIMT_PTX")) {
    std::string name = std::to_string(std::hash<std::string>()(text)) + ".ptx";
    if (!(std::ofstream(folder + ("/" + name)) << text << std::flush))
      fault("cannot write into the folder that SGRAD_SIMT_PTX names");
  }
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code,
                                cudaJitOption *jitOptions, void **jitValues,
                                unsigned numJitOptions,
                                cudaLibraryOption *options, void **values,
                                unsigned numOptions) {
  auto module = std::make_unique<CUlib_st>();
  module->text = static_cast<const char *>(code);
  save(module->text);
  try {
    ptx::parse(*module);
  } catch (const std::runtime_error &error) {
    std::map<cudaJitOption, void *> given;
    for (unsigned i = 0; i < numJitOptions; ++i)
      given[jitOptions[i]] = jitValues[i];
    std::snprintf(static_cast<char *>(given[cudaJitErrorLogBuffer]),
                  uintptr_t(given[cudaJitErrorLogBufferSizeBytes]), "%s",
                  error.what());
    return cudaErrorInvalidPtx;
  }
  *library = module.release();
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t library,
                                 const char *name) {
  auto found = library->functions.find(name);
  if (found == library->functions.end() || !found->second.isKernel)
    return cudaErrorSymbolNotFound;
  *kernel = reinterpret_cast<cudaKernel_t>(&found->second);
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block,
                             void **arguments, size_t sharedBytes,
                             cudaStream_t stream) {
  const auto *function = static_cast<const ptx::Function *>(kernel);
  if (block.x > function->maxThreads)
    return cudaErrorInvalidValue;
  std::vector<ptx::Word> words;
  for (const ptx::Parameter &parameter : function->parameters) {
    size_t first = words.size();
    words.resize(first + parameter.countRegisters());
    std::memcpy(&words[first], *arguments++, parameter.bytes);
  }
  return enqueueGrid(
      {grid, block, sharedBytes, stream}, words.size() * sizeof(ptx::Word),
      [=] { ptx::runKernel(*function, grid.x, block.x, words); });
}
