//===- Gpu.h - What all streams of one GPU share ----------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_DEVICE_GPU_H
#define SPARSEGRAD_RUNTIME_CUDA_DEVICE_GPU_H

#include "SparseGrad/Runtime/Device.h"

#include <cuda_runtime.h>

namespace sgrad::runtime::cuda {

/// Throws unless `status` is a success. `action` completes "cannot ...".
void check(cudaError_t status, const char *action);

/// Never destroyed, as buffers may be freed while the process exits.
class Gpu {
public:
  /// With -1, the calling thread's current one.
  static Gpu &get(int ordinal);

  /// Makes a GPU the thread's current one for a while.
  class Selection {
  public:
    explicit Selection(Gpu &gpu);
    Selection(const Selection &) = delete;
    Selection &operator=(const Selection &) = delete;
    ~Selection();

  private:
    Gpu &gpu;
    /// Negative if there is nothing to restore.
    int previous = -1;
  };

  /// For a destructor, whose failure the next synchronisation reports.
  template <typename Fn>
  void postponeFailure(Fn &&fn) noexcept {
    try {
      fn();
    } catch (const std::exception &error) {
      std::lock_guard<std::recursive_mutex> lock(mutex);
      postponedError = error.what();
    }
  }

  const int ordinal;
  int cacheBytes = 0;
  size_t memoryBytes = 0;
  cudaStream_t ownStream = nullptr;
  cudaMemPool_t pool = nullptr;
  cudaEvent_t handover = nullptr;
  /// Holds what other files keep for each GPU.
  const Ref<Memoizing> extras = makeRef<Memoizing>();

  /// Guards the rest, and the contents of `extras`.
  std::recursive_mutex mutex;
  /// The stream that holds the latest work.
  cudaStream_t lastStream = nullptr;
  /// Memory that was let go of while a graph was being captured.
  std::vector<void *> postponedFrees;
  std::string postponedError;

private:
  explicit Gpu(int ordinal);
};

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_DEVICE_GPU_H
