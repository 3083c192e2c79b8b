//===- GeneratedKernels.cpp - Loads and launches the compiler's PTX -------===//
//
// A generated kernel takes the number of tasks and then its slots, and runs one
// task a thread. Its name ends in a digest of its module, so a name finds the
// same code even after the engine that made it is gone.
//
//===----------------------------------------------------------------------===//

#include "CudaDevice.h"

#include <iterator>

namespace sgrad::runtime::cuda {
namespace {

constexpr unsigned kThreadsPerBlock = 256;

/// Modules serve every GPU, and stay loaded until the process ends.
class KernelCache {
public:
  cudaKernel_t get(const SgradKernel &kernel) {
    std::lock_guard<std::mutex> lock(mutex);
    auto found = kernels.find(kernel.name);
    if (found != kernels.end())
      return found->second;
    cudaKernel_t handle = nullptr;
    checkWithLog(cudaLibraryGetKernel(&handle, load(kernel.ptx), kernel.name),
                 kLoading);
    return kernels[kernel.name] = handle;
  }

  /// Also for a launch, since the driver may compile a module only then.
  void checkWithLog(cudaError_t status, const char *action) const {
    if (status != cudaSuccess)
      check(status, log[0] ? (action + (" (" + std::string(log)) + ")").c_str()
                           : action);
  }

private:
  static constexpr const char *kLoading = "load a generated kernel";

  cudaLibrary_t load(const char *ptx) {
    auto &[text, library] = *libraries.try_emplace(ptx, nullptr).first;
    if (library)
      return library;
    values[1] = reinterpret_cast<void *>(sizeof(log) - 1);
    log[0] = 0;
    cudaLibrary_t loaded = nullptr;
    checkWithLog(cudaLibraryLoadData(&loaded, text.c_str(), options, values,
                                     std::size(options), nullptr, nullptr, 0),
                 kLoading);
    return library = loaded;
  }

  std::mutex mutex;
  std::map<std::string, cudaLibrary_t> libraries;
  std::map<std::string, cudaKernel_t, std::less<>> kernels;
  /// The driver may compile a module, and use these, only on its first use.
  char log[2048] = {};
  cudaJitOption options[2] = {cudaJitErrorLogBuffer,
                              cudaJitErrorLogBufferSizeBytes};
  void *values[2] = {log, nullptr};
};

} // namespace

void CudaDevice::launch(const SgradKernel &kernel, int64_t tasks, int64_t work,
                        const int64_t *slots, int64_t numSlots) {
  if (!kernel.ptx)
    fail("this function was compiled for the CPU, but is called on a GPU");
  if (tasks <= 0)
    return;
  int64_t blocks = (tasks - 1) / kThreadsPerBlock + 1;
  if (blocks > INT32_MAX)
    fail("a kernel of ", tasks, " tasks is too large for a GPU");
  std::vector<void *> arguments = {&tasks};
  for (int64_t i = 0; i < numSlots; ++i)
    arguments.push_back(const_cast<int64_t *>(slots + i));

  Stream::Turn turn(*stream);
  static KernelCache &cache = *new KernelCache;
  cache.checkWithLog(
      cudaLaunchKernel(static_cast<const void *>(cache.get(kernel)),
                       dim3(unsigned(blocks)), dim3(kThreadsPerBlock),
                       arguments.data(), 0, turn.get()),
      "launch a generated kernel");
}

} // namespace sgrad::runtime::cuda
