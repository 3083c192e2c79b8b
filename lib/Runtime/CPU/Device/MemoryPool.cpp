//===- MemoryPool.cpp - Host memory under a limit -------------------------===//

#include "MemoryPool.h"

#include "Array.h"
#include "CoarseClock.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <list>
#include <sys/mman.h>
#include <unistd.h>

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

namespace sgrad::runtime::cpu {
namespace {

/// AddressSanitizer guards a buffer only if it has a block of its own size.
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
constexpr int64_t kMinPooledBytes = std::numeric_limits<int64_t>::max();
#else
constexpr int64_t kMinPooledBytes = 16 << 10;
#endif

constexpr int64_t kCacheLine = 64, kPage = 4 << 10, kHugePage = 2 << 20;
/// The process holds up to a quarter more than the peak of use, and this.
constexpr int64_t kSpareBytes = 64 << 20;
constexpr std::chrono::seconds kMaxIdleTime(10);

/// Physical memory, or the container's share of it.
int64_t getMachineBytes() {
  static const int64_t bytes = [] {
    int64_t physical = int64_t(sysconf(_SC_PHYS_PAGES)) * getpagesize();
    int64_t share = 0;
    std::ifstream("/sys/fs/cgroup/memory.max") >> share;
    return share > 0 ? std::min(share, physical) : physical;
  }();
  return bytes;
}

/// Eight sizes per power of two, so that a block fits slightly larger requests.
int64_t getCapacity(int64_t bytes) {
  int64_t step = std::max(kPage, int64_t(1) << (60 - __builtin_clzll(bytes)));
  if (bytes >= kHugePage)
    step = std::max(step, kHugePage);
  return divideCeil(bytes, step) * step;
}

void *allocateAligned(int64_t bytes) {
  void *data = nullptr;
  return posix_memalign(&data, kCacheLine, std::max<int64_t>(bytes, 1))
             ? nullptr
             : data;
}

/// Large blocks lie on huge pages, which spare a gather most of its TLB misses.
void *allocateBlock(int64_t capacity) {
  if (capacity < kHugePage)
    return allocateAligned(capacity);
  void *mapping = mmap(nullptr, capacity + kHugePage, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    return nullptr;
  int64_t skipped = -reinterpret_cast<intptr_t>(mapping) & (kHugePage - 1);
  char *data = static_cast<char *>(mapping) + skipped;
  if (skipped)
    munmap(mapping, skipped);
  munmap(data + capacity, kHugePage - skipped);
#ifdef MADV_HUGEPAGE
  madvise(data, capacity, MADV_HUGEPAGE);
#endif
  return data;
}

void freeBlock(void *data, int64_t capacity) {
  if (capacity < kHugePage)
    std::free(data);
  else
    munmap(data, capacity);
}

} // namespace

class MemoryPool::Storage : public Object {
public:
  explicit Storage(MemoryPool *pool) : pool(pool) {}
  ~Storage() override {
    if (block.data)
      pool->giveBack(block, bytes);
  }

  Ref<MemoryPool> pool;
  Block block{nullptr, 0};
  int64_t bytes = 0;
};

struct MemoryPool::Cache {
  struct IdleBlock {
    Block block;
    /// It used the block last, and evicts it at the latest when it closes.
    MemoryPool *pool;
    std::chrono::nanoseconds since;
  };
  using Position = std::list<IdleBlock>::iterator;

  /// Of the best fits, the one freed last is the likeliest to be in the
  /// processor's cache.
  Position find(int64_t minCapacity, int64_t maxCapacity) {
    auto best = idle.end();
    for (auto it = idle.begin(); it != idle.end(); ++it) {
      int64_t capacity = it->block.capacity;
      if (capacity >= minCapacity && capacity <= maxCapacity) {
        best = it;
        maxCapacity = capacity;
      }
    }
    return best;
  }

  Position evict(Position position) {
    auto [data, capacity] = position->block;
    freeBlock(data, capacity);
    position->pool->held -= capacity;
    held -= capacity;
    return idle.erase(position);
  }

  /// Frees stale blocks, and more until at most `budget` bytes are held.
  void trim(int64_t budget) {
    while (
        !idle.empty() &&
        (held > budget || idle.front().since + kMaxIdleTime < getCoarseTime()))
      evict(idle.begin());
  }

  std::mutex mutex;
  /// The oldest comes first.
  std::list<IdleBlock> idle;
  /// The capacity of all pools' blocks, idle or not.
  int64_t held = 0;
  /// The bytes in all pools' buffers.
  int64_t inUse = 0, peak = 0;
};

MemoryPool::Cache &MemoryPool::getCache() {
  // Never destroyed, since other threads may still run while the process exits.
  static Cache &cache = *new Cache;
  return cache;
}

std::mutex &MemoryPool::getMutex() { return getCache().mutex; }

MemoryPool::MemoryPool(int64_t limit)
    : limit(limit ? std::min(limit, getMachineBytes()) : getMachineBytes()) {}

Buffer MemoryPool::allocate(SgradElement element, const Shape &shape) {
  int64_t bytes =
      checkedProduct(getNumElements(shape), getElementBytes(element));
  auto refuse = [&](const auto &...reason) {
    fail("out of memory: ", formatShape(shape), " elements of ",
         getElementName(element), " need ", bytes, " bytes, but ", reason...);
  };
  auto storage = makeRef<Storage>(this);
  {
    Cache &cache = getCache();
    std::lock_guard<std::mutex> lock(cache.mutex);
    if (bytes > limit - use.current)
      refuse(limit < getMachineBytes() ? "the memory limit is "
                                       : "the machine's memory is ",
             limit, " bytes, of which ", use.current, " are in use");
    storage->block = take(bytes);
    if (!storage->block.data)
      refuse("the system refused them, with ", use.current, " bytes in use");
    storage->bytes = bytes;
    use.current += bytes;
    use.total += bytes;
    use.peak = std::max(use.peak, use.current);
    cache.inUse += bytes;
    cache.peak = std::max(cache.peak, cache.inUse);
  }
  return {storage, storage->block.data, element, shape};
}

MemoryPool::Block MemoryPool::take(int64_t bytes) {
  if (bytes < kMinPooledBytes)
    return {allocateAligned(bytes), 0};

  Cache &cache = getCache();
  Block block{nullptr, getCapacity(bytes)};
  // Sizes that change from step to step may straddle a huge page.
  int64_t slack = std::max(block.capacity / 4,
                           block.capacity > kHugePage ? kHugePage : int64_t(0));
  auto found = cache.find(block.capacity, block.capacity + slack);
  if (found != cache.idle.end()) {
    block = found->block;
    found->pool->held -= block.capacity;
    cache.idle.erase(found);
    held += block.capacity;
    trim(limit);
    return block;
  }

  int64_t peak = std::max(cache.peak, cache.inUse + bytes);
  trim(limit - block.capacity);
  cache.trim(std::min(getMachineBytes(), peak + peak / 4 + kSpareBytes) -
             block.capacity);
  block.data = allocateBlock(block.capacity);
  if (!block.data) {
    cache.trim(0);
    block.data = allocateBlock(block.capacity);
  }
  if (block.data) {
    held += block.capacity;
    cache.held += block.capacity;
  }
  return block;
}

void MemoryPool::giveBack(Block block, int64_t bytes) {
  Cache &cache = getCache();
  std::lock_guard<std::mutex> lock(cache.mutex);
  use.current -= bytes;
  cache.inUse -= bytes;
  if (block.capacity) {
    cache.idle.push_back({block, this, getCoarseTime()});
    trim(closed ? 0 : limit);
  } else {
    std::free(block.data);
  }
  cache.trim(getMachineBytes());
}

void MemoryPool::trim(int64_t budget) {
  Cache &cache = getCache();
  for (auto it = cache.idle.begin(); held > budget && it != cache.idle.end();)
    it = it->pool == this ? cache.evict(it) : std::next(it);
}

MemoryUse MemoryPool::getUse() const {
  std::lock_guard<std::mutex> lock(getMutex());
  return use;
}

void MemoryPool::close() {
  std::lock_guard<std::mutex> lock(getMutex());
  closed = true;
  trim(0);
}

} // namespace sgrad::runtime::cpu
