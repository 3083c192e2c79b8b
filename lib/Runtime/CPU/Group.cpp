//===- Group.cpp - Grouping positions by index ----------------------------===//
//
// A stable radix sort, in parallel. Indices that are in order already skip it.
//
//===----------------------------------------------------------------------===//

#include "CPU/Algorithms.h"
#include "Checks.h"
#include "Options.h"

namespace sgrad::runtime::cpu {

/// Where each of `size` values, and then any larger one, starts in `sorted`.
template <typename Key>
static Buffer findOffsets(CPUDevice &device, const Key *sorted, int64_t count,
                          int64_t size) {
  auto offsets = device.allocateArray<int32_t>(size + 1);
  device.parallelFor(size + 1, double(count + size),
                     [&](int64_t begin, int64_t end) {
                       int64_t next = findPartition(0, count, [&](int64_t i) {
                         return int64_t(sorted[i]) < begin;
                       });
                       for (int64_t value = begin; value < end; ++value) {
                         while (next < count && int64_t(sorted[next]) < value)
                           ++next;
                         offsets[value] = int32_t(next);
                       }
                     });
  return offsets.getBuffer();
}

template <typename Index>
static GroupResults groupIndices(CPUDevice &device, const GroupArgs &args) {
  const Index *indices = args.indices.getData<Index>();
  const int64_t count = args.indices.getNumElements(), size = args.size;
  checkGroupable(count);
  if (args.sorted)
    return {device.allocateArray<int32_t>(0).getBuffer(),
            findOffsets(device, indices, count, size)};
  auto order =
      tabulate<int32_t>(device, count, [](int64_t i) { return int32_t(i); });
  auto keys = tabulate<uint64_t>(device, count, [&](int64_t i) {
    return std::min<uint64_t>(indices[i], size);
  });
  if (findFirst(device, std::max<int64_t>(count - 1, 0),
                [&](int64_t i) { return keys[i] > keys[i + 1]; }) >= 0)
    sortByKey(device, keys, order, countBits(size + 1));
  return {order.getBuffer(), findOffsets(device, keys.data(), count, size)};
}

static GroupResults group(CPUDevice &device, const GroupArgs &args) {
  return dispatchIndex(args.indices.getElement(), [&](auto index) {
    return groupIndices<decltype(index)>(device, args);
  });
}

static const RegisterKernels<group> registration;

} // namespace sgrad::runtime::cpu
