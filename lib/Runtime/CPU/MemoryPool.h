//===- MemoryPool.h - Host memory under a limit -----------------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_RUNTIME_CPU_MEMORYPOOL_H
#define SPARSEGRAD_LIB_RUNTIME_CPU_MEMORYPOOL_H

#include "SparseGrad/Runtime/Device.h"

#include <chrono>
#include <list>

namespace sgrad::runtime::cpu {

/// Keeps large blocks for reuse, since touching fresh pages costs as much as a
/// kernel. It lives until its last buffer is freed.
class MemoryPool : public Object {
public:
  /// A `limit` of 0 is the machine's memory.
  explicit MemoryPool(int64_t limit);

  /// Aligned to a cache line.
  Buffer allocate(SgradElement element, const Shape &shape);
  MemoryUse getUse() const;
  /// Frees the idle blocks, and keeps none from now on.
  void close();

private:
  class Storage;
  using Clock = std::chrono::steady_clock;

  struct Block {
    void *data;
    int64_t capacity;
  };
  struct IdleBlock {
    Block block;
    Clock::time_point since;
  };

  /// `data` is null if the system has no memory left.
  Block take(int64_t bytes);
  void giveBack(Block block, int64_t bytes);
  /// Frees stale blocks, and more until at most `budget` bytes are held.
  void trim(int64_t budget);

  const int64_t limit;
  mutable std::mutex mutex;
  MemoryUse use{0, 0, 0};
  /// The capacity of all pooled blocks, idle or not.
  int64_t held = 0;
  /// The oldest comes first.
  std::list<IdleBlock> idle;
  bool closed = false;
};

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_LIB_RUNTIME_CPU_MEMORYPOOL_H
