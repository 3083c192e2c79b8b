//===- Memory.cpp - Device memory that host code cannot touch -------------===//

#include "Memory.h"
#include "Scheduler.h"

#include <algorithm>
#include <csignal>
#include <map>
#include <sys/mman.h>
#include <unistd.h>

namespace simt {
namespace {

constexpr size_t kArenaBytes = size_t(1) << 38;
constexpr size_t kDeviceBytes = size_t(8) << 30;
constexpr size_t kAlignment = 16;
constexpr int kMapFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct Allocation {
  char *pages;
  size_t pageBytes, bytes;
  bool committed;
  int device;
};

struct Arena {
  Arena();

  size_t pageSize = sysconf(_SC_PAGESIZE);
  char *base = static_cast<char *>(
      mmap(nullptr, kArenaBytes, PROT_NONE, kMapFlags, -1, 0));
  char *next = base;
  size_t used = 0;
  /// By the address of the data.
  std::map<char *, Allocation> allocations;
  bool accessible = false;
};

Arena &getArena() {
  static Arena &arena = *new Arena;
  return arena;
}

void reportSignal(int signal, siginfo_t *info, void *) {
  bool onDevice = getArena().accessible;
  if (signal != SIGSEGV && onDevice)
    fault("misaligned access");
  if (onDevice)
    fault("out-of-bounds access by a kernel");
  if (isDeviceAddress(info->si_addr))
    fault("host code touched device memory");
  // The handler has been reset, so the instruction now fails as it would have.
}

Arena::Arena() {
  if (base == MAP_FAILED)
    fault("cannot reserve addresses for device memory");
  struct sigaction action = {};
  action.sa_sigaction = reportSignal;
  action.sa_flags = SA_SIGINFO | SA_RESETHAND;
  // Kernels are compiled to trap on a misaligned access.
  for (int signal : {SIGSEGV, SIGILL, SIGTRAP})
    sigaction(signal, &action, nullptr);
}

void protect(char *pages, size_t bytes, int protection) {
  if (mprotect(pages, bytes, protection) != 0)
    fault("cannot change the protection of device memory");
}

} // namespace

void *reserve(size_t bytes, int device) {
  Arena &arena = getArena();
  if (bytes > kDeviceBytes - arena.used)
    return nullptr;
  size_t pageBytes = (bytes + arena.pageSize - 1) & ~(arena.pageSize - 1);
  while (true) {
    char *pages = arena.next + arena.pageSize;
    char *guardEnd = pages + pageBytes + arena.pageSize;
    auto after = arena.allocations.lower_bound(arena.next);
    if (guardEnd > arena.base + kArenaBytes) {
      arena.next = arena.base;
    } else if (after != arena.allocations.end() &&
               after->second.pages < guardEnd) {
      arena.next = after->second.pages + after->second.pageBytes;
    } else {
      arena.next = pages + pageBytes;
      arena.used += pageBytes;
      char *data = arena.next - ((bytes + kAlignment - 1) & ~(kAlignment - 1));
      arena.allocations[data] = {pages, pageBytes, bytes, false, device};
      return data;
    }
  }
}

bool isDeviceAddress(const void *address) {
  return uintptr_t(address) - uintptr_t(getArena().base) < kArenaBytes;
}

static const Allocation *findAllocation(const void *address) {
  auto &allocations = getArena().allocations;
  auto *byte = const_cast<char *>(static_cast<const char *>(address));
  auto after = allocations.upper_bound(byte);
  if (after == allocations.begin())
    return nullptr;
  const Allocation &before = std::prev(after)->second;
  return byte < before.pages + before.pageBytes ? &before : nullptr;
}

int findDevice(const void *address) {
  const Allocation *allocation = findAllocation(address);
  return allocation ? allocation->device : -1;
}

void expose(const void *address) {
  if (const Allocation *found = findAllocation(address);
      found && found->committed)
    protect(found->pages, found->pageBytes, PROT_READ | PROT_WRITE);
}

DeviceAccess::DeviceAccess(int device) {
  Arena &arena = getArena();
  for (auto &[data, allocation] : arena.allocations)
    if (allocation.committed && allocation.device == device)
      protect(allocation.pages, allocation.pageBytes, PROT_READ | PROT_WRITE);
  arena.accessible = true;
}

DeviceAccess::~DeviceAccess() {
  Arena &arena = getArena();
  arena.accessible = false;
  protect(arena.base, kArenaBytes, PROT_NONE);
}

void commit(void *data) {
  Allocation &allocation = getArena().allocations.at(static_cast<char *>(data));
  allocation.committed = true;
  protect(allocation.pages, allocation.pageBytes, PROT_READ | PROT_WRITE);
  poison(allocation.pages, allocation.pageBytes);
}

void release(void *data) {
  Arena &arena = getArena();
  auto found = arena.allocations.find(static_cast<char *>(data));
  if (found == arena.allocations.end() || !found->second.committed)
    fault("freed memory that is not allocated");
  auto [pages, pageBytes, bytes, committed, device] = found->second;
  if (!isPoisoned(pages, found->first - pages))
    fault("out-of-bounds write before an allocation");
  char last[kAlignment];
  poison(last, kAlignment);
  if (size_t used = bytes % kAlignment;
      used && !std::equal(last + used, std::end(last), found->first + bytes))
    fault("out-of-bounds write after an allocation");
  if (mmap(pages, pageBytes, PROT_NONE, kMapFlags | MAP_FIXED, -1, 0) != pages)
    fault("cannot release device memory");
  arena.used -= pageBytes;
  arena.allocations.erase(found);
}

} // namespace simt
