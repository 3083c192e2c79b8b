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

struct DeviceOptions {
  DeviceKind kind = DeviceKind::CPU;
  /// 0 follows OpenMP's setting.
  int threads = 0;
  /// In bytes, over everything that the device holds; 0 is all of its memory.
  int64_t memoryLimit = 0;
  /// The `cudaStream_t` to run on, or null for one of the device's own.
  void *stream = nullptr;
};

struct MemoryUse {
  int64_t current, peak;
  /// The sum of all allocations so far.
  int64_t total;
};

class KeptWork;

class Device : public Object {
public:
  /// Fails, and never falls back, if there is no such device. Buffers and
  /// patterns may outlive their device, and go to any other of the same kind.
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
