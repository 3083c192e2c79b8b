//===- Device.h - The memory of one device ----------------------*- C++ -*-===//
//
// A device owns memory and runs generated loop nests. Its hand-written kernels
// are not methods: Kernel.h says how they are declared, registered and called.
// Every method and kernel may be called from several threads at once.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_DEVICE_H
#define SPARSEGRAD_RUNTIME_DEVICE_H

#include "SparseGrad/Runtime/Rulebook.h"

#include <memory>

namespace sgrad::runtime {

constexpr int kMaxThreads = 1024;

/// A source of GPU memory, such as a framework's caching allocator.
class Allocator : public Object {
public:
  /// Gives `bytes` bytes on the GPU `ordinal`, aligned to 256, or an absent
  /// buffer if they are not to be had. Once the buffer is gone, they may be
  /// used again in the order of the device's stream.
  virtual Buffer allocate(int ordinal, int64_t bytes) const = 0;
};

struct DeviceOptions {
  DeviceKind kind = DeviceKind::CPU;
  /// 0 follows OpenMP's setting.
  int threads = 0;
  /// In bytes, over everything that the device holds; 0 is all of its memory.
  int64_t memoryLimit = 0;
  /// The `cudaStream_t` to run on, or null for one of the device's own.
  void *stream = nullptr;
  /// Which GPU; by default the calling thread's current one, which an open
  /// device's options then name.
  int ordinal = -1;
  /// Lets a GPU round the factors of f32 products to TF32, for tensor cores.
  bool allowsTf32 = false;
  /// Lets a call on a GPU return before its range checks have run. A later call
  /// then reports a failure, and `synchronize` or `copyToHost` at the latest.
  bool checksLate = false;
  /// Replaces a GPU's own pool of memory.
  Ref<const Allocator> allocator = nullptr;
};

struct MemoryUse {
  int64_t current, peak;
  /// The sum of all allocations so far.
  int64_t total;
};

class KeptWork;
class RangeChecks;

class Device : public Object {
public:
  /// Fails, and never falls back, if there is no such device. Buffers and
  /// patterns may outlive their device, and go to any other in the same memory.
  static Ref<Device> open(const DeviceOptions &options = {});

  const DeviceOptions &getOptions() const { return options; }
  /// Internal: what `sgrad_rt.keep` has stored.
  KeptWork &getKeptWork() const { return *keptWork; }

  //===-- Memory ----------------------------------------------------------===//

  /// Uninitialised.
  virtual Buffer allocate(SgradElement element, const Shape &shape) = 0;
  /// Host memory that counts towards this device's use and limit.
  virtual Buffer allocateOnHost(int64_t bytes) = 0;
  virtual MemoryUse getMemoryUse() const = 0;
  /// The source may be reused as soon as this returns.
  virtual void copyFromHost(void *to, const void *from, int64_t bytes) = 0;
  /// Waits for earlier work.
  virtual void copyToHost(void *to, const void *from, int64_t bytes) = 0;
  virtual void copy(void *to, const void *from, int64_t bytes) = 0;
  virtual void synchronize() = 0;
  /// Fails if `values` or `pattern`, which may be absent, is on another GPU.
  virtual void checkPlace(const Buffer &values, const Pattern *pattern) const {}
  /// Whether work is being recorded in a CUDA graph, and does not run.
  virtual bool isCapturing() const { return false; }
  /// Internal: where one call's range checks go. Null if they run at once.
  virtual Ref<RangeChecks> openRangeChecks();

  /// Runs `tasks` tasks of a generated kernel, which take about `work` scalar
  /// operations in all.
  virtual void launch(const SgradKernel &kernel, int64_t tasks, int64_t work,
                      const int64_t *slots, int64_t numSlots) = 0;

  //===-- The pattern kernels that a host needs ---------------------------===//

  /// From i32 or i64 `coordinates` [levels, n], in any order, with duplicates.
  Coalesced fromCoordinates(const Buffer &coordinates, const Shape &shape);
  /// From i32 or i64 `offsets` [batches * rows + 1] and `columns` [n], in any
  /// order within a row, with duplicates.
  Coalesced fromOffsets(const Buffer &offsets, const Buffer &columns,
                        const Shape &shape);
  /// i64 [entries].
  Buffer getCoordinates(const Pattern &pattern, int level);
  /// Reads `values` [entries of `from`, ...] at the entries of `to`, with zeros
  /// where `from` has none.
  Buffer align(const Buffer &values, const Pattern &from, const Pattern &to);

protected:
  explicit Device(const DeviceOptions &options);

private:
  DeviceOptions options;
  std::shared_ptr<KeptWork> keptWork;
};

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_DEVICE_H
