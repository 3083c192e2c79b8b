//===- Algorithms.h - Parallel searching and sorting ------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_DEVICE_ALGORITHMS_H
#define SPARSEGRAD_RUNTIME_CPU_DEVICE_ALGORITHMS_H

#include "CPUDevice.h"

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

/// Where each of `size` values, and then any larger one, starts among `count`
/// keys that are in order.
template <typename Key>
Array<int32_t> findOffsets(CPUDevice &device, int64_t count, int64_t size,
                           const Key &getKey) {
  auto offsets = device.allocateArray<int32_t>(size + 1);
  auto fill = [&](int64_t begin, int64_t end) {
    int64_t next =
        findPartition(0, count, [&](int64_t i) { return getKey(i) < begin; });
    for (int64_t value = begin; value < end; ++value) {
      // Long strides skip most of a long run of one key.
      for (int64_t stride : {64, 8, 1})
        while (next + stride <= count && getKey(next + stride - 1) < value)
          next += stride;
      offsets[value] = int32_t(next);
    }
  };
  device.parallelFor(size + 1, double(count + size), fill);
  return offsets;
}

/// The inverse: the row of each entry.
template <typename Index>
Array<int64_t> expandOffsets(CPUDevice &device, const Index *offsets,
                             int64_t numRows) {
  auto rows = device.allocateArray<int64_t>(offsets[numRows]);
  device.forEach(numRows, 4 + rows.size() / (numRows + 1.0), [&](int64_t i) {
    std::fill(rows.data() + offsets[i], rows.data() + offsets[i + 1], i);
  });
  return rows;
}

/// A stable counting sort of `count` items with keys below `size`. It returns
/// where each key starts, and the end. `place(begin, end, cursors)` must move
/// each item i of its range, in order, to `cursors[getKey(i)]++`.
template <typename Key, typename Place>
Array<int32_t> sortByCounting(CPUDevice &device, int64_t count, int64_t size,
                              const Key &getKey, const Place &place) {
  // Each block has a histogram, which must not outweigh its items.
  int64_t blocks = std::clamp<int64_t>(count / (size + (1 << 14)), 1,
                                       device.getNumThreads());
  auto getBegin = [&](int64_t block) {
    return int32_t(count * block / blocks);
  };
  auto cursors = device.allocateArray<int32_t>(blocks * size);
  double cost = 4.0 * count / blocks;
  device.forEach(blocks, cost, [&](int64_t block) {
    int32_t *own = cursors.data() + block * size;
    std::fill_n(own, size, 0);
    for (int32_t i = getBegin(block), end = getBegin(block + 1); i < end; ++i)
      ++own[getKey(i)];
  });
  auto offsets = device.allocateArray<int32_t>(size + 1);
  int32_t start = 0;
  for (int64_t key = 0; key < size; ++key) {
    offsets[key] = start;
    for (int64_t block = 0; block < blocks; ++block)
      start += std::exchange(cursors[block * size + key], start);
  }
  offsets[size] = start;
  device.forEach(blocks, cost, [&](int64_t block) {
    place(getBegin(block), getBegin(block + 1), cursors.data() + block * size);
  });
  return offsets;
}

bool haveSameBytes(CPUDevice &device, const void *lhs, const void *rhs,
                   int64_t bytes);

/// Sets `result` to the sum, in order and in f64, of the arrays of its size
/// that `partials` holds.
void sumPartials(CPUDevice &device, const Buffer &partials,
                 const Buffer &result);

/// Sorts `keys`, which have `bits` bits, and `payload` with them. It is stable.
void sortByKey(CPUDevice &device, Array<uint64_t> &keys,
               Array<int32_t> &payload, int bits);

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_DEVICE_ALGORITHMS_H
