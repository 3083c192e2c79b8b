//===- MemoryPool.h - Host memory under a limit -----------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_DEVICE_MEMORYPOOL_H
#define SPARSEGRAD_RUNTIME_CPU_DEVICE_MEMORYPOOL_H

#include "SparseGrad/Runtime/Device.h"

#include <mutex>

namespace sgrad::runtime::cpu {

/// The memory of one device. Touching fresh pages costs as much as a kernel, so
/// freed blocks are kept for reuse, in one cache that all pools of the process
/// share. A pool lives until its last buffer is freed.
class MemoryPool : public Object {
public:
  /// A `limit` of 0 is the machine's memory.
  explicit MemoryPool(int64_t limit);

  /// Aligned to a cache line.
  Buffer allocate(SgradElement element, const Shape &shape);
  MemoryUse getUse() const;
  /// Frees the idle blocks that this pool used last, and keeps none from now
  /// on.
  void close();

  /// Guards all pools and their cache.
  static std::mutex &getMutex();

  const int64_t limit;

private:
  class Storage;
  struct Cache;

  struct Block {
    void *data;
    /// 0 for a block that is too small to be worth keeping.
    int64_t capacity;
  };

  static Cache &getCache();

  /// `data` is null if the system has no memory left.
  Block take(int64_t bytes);
  void giveBack(Block block, int64_t bytes);
  /// Frees this pool's idle blocks until it holds at most `budget` bytes.
  void trim(int64_t budget);

  MemoryUse use{0, 0, 0};
  /// The capacity of its blocks in use, and of the idle ones that it used last.
  int64_t held = 0;
  bool closed = false;
};

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_DEVICE_MEMORYPOOL_H
