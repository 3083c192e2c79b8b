//===- Stream.h - Ordered work and memory on the GPU ------------*- C++ -*-===//
//
// Buffers and memoised plans pass freely between devices, so all of the
// runtime's GPU work forms one sequence: when the stream changes, the new one
// first waits for the old one. The host never waits for that.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_STREAM_H
#define SPARSEGRAD_RUNTIME_CUDA_STREAM_H

#include "Shapes.h"

#include "SparseGrad/Runtime/Device.h"

#include <cuda_runtime.h>

namespace sgrad::runtime::cuda {

/// Throws unless `status` is a success. `action` completes "cannot ...".
void check(cudaError_t status, const char *action);

/// How much randomly read data stays in the GPU's L2 cache.
int64_t getCacheBytes();

/// A buffer whose element type is known. An unsigned `T` is stored as signed.
template <typename T>
class Array : public Buffer {
public:
  Array() = default;
  explicit Array(Buffer buffer) : Buffer(std::move(buffer)) {}
  T *get() const { return getData<T>(); }
};

/// A device's stream and its account of memory. Lives until the device and all
/// of its buffers are gone.
class Stream : public Object {
public:
  explicit Stream(const DeviceOptions &options);

  /// A lock on the GPU's one sequence of work, which a thread holds while it
  /// enqueues. It also orders this stream after the one that was used last.
  class Turn {
  public:
    explicit Turn(const Stream &stream);
    cudaStream_t get() const { return handle; }

  private:
    /// Makes the runtime's GPU the thread's current one for a while.
    struct Selection {
      Selection();
      Selection(const Selection &) = delete;
      Selection &operator=(const Selection &) = delete;
      ~Selection();
      int previous = 0;
    };

    std::lock_guard<std::recursive_mutex> lock;
    Selection selection;
    cudaStream_t handle;
  };

  /// Stops using the caller's stream, which may be destroyed afterwards.
  void detach() noexcept;

  Buffer allocate(SgradElement element, const Shape &shape);
  template <typename T>
  Array<T> allocate(const Shape &shape) {
    return Array<T>(allocate(getElement<T>(), shape));
  }
  /// Every byte is `byte`.
  Buffer allocateFilled(SgradElement element, const Shape &shape, int byte = 0);
  /// Counted as if it were on the GPU.
  Buffer allocateOnHost(int64_t bytes);
  MemoryUse getMemoryUse() const { return {current, peak, total}; }
  /// How much temporary memory a tiled kernel may take. Sums depend on the
  /// tiles, so this does not follow the memory in use.
  int64_t getScratchBytes() const;

  void copy(void *to, const void *from, int64_t bytes);
  void copyFromHost(void *to, const void *from, int64_t bytes);
  void copyToHost(void *to, const void *from, int64_t bytes);
  void synchronize();

  /// Waits for earlier work.
  template <typename T>
  T read(const T *element) {
    T value;
    copyToHost(&value, element, sizeof(T));
    return value;
  }

private:
  class Allocation;

  cudaStream_t handle;
  int64_t limit;
  std::atomic<int64_t> current{0}, peak{0}, total{0};
};

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_STREAM_H
