//===- CPUDevice.h - The host as a device -----------------------*- C++ -*-===//
//
// The device's memory and threads, which is all that its kernels need of it.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_CPU_DEVICE_CPUDEVICE_H
#define SPARSEGRAD_RUNTIME_CPU_DEVICE_CPUDEVICE_H

#include "Array.h"
#include "Lookahead.h"
#include "MemoryPool.h"
#include "Parallel.h"
#include "Shapes.h"

namespace sgrad::runtime::cpu {

class CPUDevice : public Device {
public:
  static constexpr DeviceKind kKind = DeviceKind::CPU;

  explicit CPUDevice(const DeviceOptions &options);
  ~CPUDevice() override;

  int getNumThreads() const;
  /// Null unless this is one thread's device for a tile, which no kernel need
  /// divide.
  virtual Lookahead *getLookahead() { return nullptr; }
  int64_t getMemoryLimit() const { return pool->limit; }

  /// See `cpu::parallelFor`.
  void parallelFor(int64_t tasks, double work, TaskRange body) const {
    cpu::parallelFor(getNumThreads(), tasks, work, body);
  }
  /// Calls `fn(i)` for each i below `count`, at about `cost` operations each.
  template <typename Fn>
  void forEach(int64_t count, double cost, const Fn &fn) const {
    parallelFor(count, count * cost, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        fn(i);
    });
  }

  /// Uninitialised.
  template <typename T>
  Array<T> allocateArray(int64_t count) {
    if constexpr (std::is_arithmetic_v<T>)
      return Array<T>(allocate(getElement<T>(), {count}));
    else
      return Array<T>(allocate(SGRAD_I8, {count, sizeof(T)}));
  }
  Buffer allocateZeros(SgradElement element, const Shape &shape);

  Buffer allocate(SgradElement element, const Shape &shape) override;
  Buffer allocateOnHost(int64_t bytes) override {
    return allocate(SGRAD_I8, {bytes});
  }
  MemoryUse getMemoryUse() const override;
  void copyFromHost(void *to, const void *from, int64_t bytes) override;
  void copyToHost(void *to, const void *from, int64_t bytes) override;
  void copy(void *to, const void *from, int64_t bytes) override;
  void synchronize() override {}
  void launch(const SgradKernel &kernel, int64_t tasks, int64_t work,
              const int64_t *slots, int64_t numSlots) override;

private:
  Ref<MemoryPool> pool;
};

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_DEVICE_CPUDEVICE_H
