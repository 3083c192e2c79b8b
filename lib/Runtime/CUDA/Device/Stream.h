//===- Stream.h - Ordered work and memory on the GPU ------------*- C++ -*-===//
//
// Buffers and memoised plans pass freely between devices, so all of the
// runtime's work on one GPU forms one sequence: when the stream changes, the
// new one first waits for the old one. The host never waits for that.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_DEVICE_STREAM_H
#define SPARSEGRAD_RUNTIME_CUDA_DEVICE_STREAM_H

#include "Gpu.h"
#include "Shapes.h"

namespace sgrad::runtime::cuda {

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
    explicit Turn(const Stream &stream) : Turn(stream.gpu, stream.handle) {}
    /// Reads `stream` once it has the lock.
    Turn(Gpu &gpu, const cudaStream_t &stream);
    cudaStream_t get() const { return handle; }
    /// Whether this stream is being captured in a CUDA graph.
    bool isCapturing() const { return capturing; }
    /// Whether it is, or the one before it.
    bool isAmidCapture() const { return amidCapture; }

  private:
    std::lock_guard<std::recursive_mutex> lock;
    Gpu::Selection selection;
    cudaStream_t handle;
    bool capturing, amidCapture;
  };

  /// Stops using the caller's stream, which may be destroyed afterwards.
  void detach() noexcept;

  bool isCapturing() const;
  /// Fails during a capture. `action` completes "cannot ...".
  void refuseCapture(const char *action) const;

  /// `Memoizing::memoize`, for a plan in this GPU's memory. A plan that was
  /// only captured would not exist until its graph runs.
  template <typename T, typename Build>
  const T &memoize(const Memoizing &owner, Shape key, Build &&build) const {
    key.push_back(gpu.ordinal);
    return owner.memoize<T>(key, [&] {
      refuseCapture("plan a pattern");
      return build();
    });
  }

  /// How much randomly read data stays in the L2 cache. That has two
  /// partitions, and each keeps a copy of what both read.
  int64_t getCacheBytes() const { return gpu.cacheBytes / 2; }
  bool usesTensorCores(SgradElement element) const {
    return isHalf(element) || (element == SGRAD_F32 && allowsTf32);
  }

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

  Gpu &gpu;
  const bool allowsTf32;

private:
  class Allocation;

  cudaStream_t handle;
  Ref<const Allocator> allocator;
  int64_t limit;
  std::atomic<int64_t> current{0}, peak{0}, total{0};
};

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_DEVICE_STREAM_H
