//===- MemoryPool.cpp - Host memory under a limit -------------------------===//

#include "CPU/MemoryPool.h"

#include "CPU/Array.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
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
/// The pool holds up to a quarter more than the peak of use, and this.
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
    std::lock_guard<std::mutex> lock(mutex);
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
  }
  return {storage, storage->block.data, element, shape};
}

MemoryPool::Block MemoryPool::take(int64_t bytes) {
  if (bytes < kMinPooledBytes)
    return {allocateAligned(bytes), 0};

  // Of the best fits, the one freed last is the likeliest to be in cache.
  int64_t capacity = getCapacity(bytes);
  auto best = idle.end();
  int64_t bestCapacity = capacity + capacity / 4;
  for (auto it = idle.begin(); it != idle.end(); ++it) {
    if (it->block.capacity >= capacity && it->block.capacity <= bestCapacity) {
      best = it;
      bestCapacity = it->block.capacity;
    }
  }
  if (best != idle.end()) {
    Block block = best->block;
    idle.erase(best);
    return block;
  }

  int64_t peak = std::max(use.peak, use.current + bytes);
  trim(std::min(limit, peak + peak / 4 + kSpareBytes) - capacity);
  void *data = allocateBlock(capacity);
  if (!data) {
    trim(0);
    data = allocateBlock(capacity);
  }
  if (data)
    held += capacity;
  return {data, capacity};
}

void MemoryPool::giveBack(Block block, int64_t bytes) {
  std::lock_guard<std::mutex> lock(mutex);
  use.current -= bytes;
  if (!block.capacity)
    return std::free(block.data);
  idle.push_back({block, Clock::now()});
  trim(closed ? 0 : limit);
}

void MemoryPool::trim(int64_t budget) {
  Clock::time_point stale = Clock::now() - kMaxIdleTime;
  while (!idle.empty() && (held > budget || idle.front().since < stale)) {
    Block block = idle.front().block;
    idle.pop_front();
    freeBlock(block.data, block.capacity);
    held -= block.capacity;
  }
}

MemoryUse MemoryPool::getUse() const {
  std::lock_guard<std::mutex> lock(mutex);
  return use;
}

void MemoryPool::close() {
  std::lock_guard<std::mutex> lock(mutex);
  closed = true;
  trim(0);
}

} // namespace sgrad::runtime::cpu
