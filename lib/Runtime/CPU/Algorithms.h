//===- Algorithms.h - Parallel searching and sorting ------------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_RUNTIME_CPU_ALGORITHMS_H
#define SPARSEGRAD_LIB_RUNTIME_CPU_ALGORITHMS_H

#include "CPU/CPUDevice.h"

#include <algorithm>
#include <numeric>

namespace sgrad::runtime::cpu {

/// The first i below `count` for which `test(i)` holds, or -1.
template <typename Test>
int64_t findFirst(CPUDevice &device, int64_t count, const Test &test) {
  constexpr int64_t kBlock = 1024;
  std::atomic<int64_t> first(count);
  device.forEach(divideCeil(count, kBlock), kBlock, [&](int64_t block) {
    int64_t begin = block * kBlock, end = std::min(count, begin + kBlock);
    int64_t known = first.load(std::memory_order_relaxed);
    if (known < begin)
      return;
    // Without an early exit, this loop can be vectorised.
    int found = 0;
    for (int64_t i = begin; i < end; ++i)
      found |= test(i);
    if (!found)
      return;
    while (!test(begin))
      ++begin;
    while (begin < known && !first.compare_exchange_weak(known, begin)) {
    }
  });
  return first == count ? -1 : first.load();
}

/// Every i below `count` for which `test(i)` holds, in order.
template <typename Test>
Array<int64_t> findAll(CPUDevice &device, int64_t count, const Test &test) {
  constexpr int64_t kBlock = 1 << 14;
  int64_t blocks = divideCeil(count, kBlock);
  std::vector<int64_t> starts(blocks + 1);
  device.forEach(blocks, kBlock, [&](int64_t block) {
    int64_t hits = 0, end = std::min(count, (block + 1) * kBlock);
    for (int64_t i = block * kBlock; i < end; ++i)
      hits += test(i);
    starts[block + 1] = hits;
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  auto found = device.allocateArray<int64_t>(starts.back());
  device.forEach(blocks, kBlock, [&](int64_t block) {
    int64_t *next = &found[starts[block]], *end = &found[starts[block + 1]];
    for (int64_t i = block * kBlock; next < end; ++i) {
      *next = i;
      next += test(i);
    }
  });
  return found;
}

/// The array of `fn(i)` for each i below `count`.
template <typename T, typename Fn>
Array<T> tabulate(CPUDevice &device, int64_t count, const Fn &fn) {
  auto array = device.allocateArray<T>(count);
  T *data = array.data();
  device.forEach(count, 2, [&](int64_t i) { data[i] = fn(i); });
  return array;
}

/// The first i in [begin, end) for which `isBefore(i)` is false, or `end`.
template <typename Test>
int64_t findPartition(int64_t begin, int64_t end, const Test &isBefore) {
  while (begin < end) {
    int64_t middle = begin + (end - begin) / 2;
    if (isBefore(middle))
      begin = middle + 1;
    else
      end = middle;
  }
  return begin;
}

/// Sets `result` to the sum, in order and in f64, of the arrays of its size
/// that `partials` holds.
void sumPartials(CPUDevice &device, const Buffer &partials,
                 const Buffer &result);

/// Sorts `keys`, which have `bits` bits, and `payload` with them. It is stable.
void sortByKey(CPUDevice &device, Array<uint64_t> &keys,
               Array<int32_t> &payload, int bits);

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_LIB_RUNTIME_CPU_ALGORITHMS_H
