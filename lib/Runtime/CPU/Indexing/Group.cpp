//===- Group.cpp - Grouping positions by index ----------------------------===//
//
// A stable sort, in parallel. Indices that are in order already skip it.
//
//===----------------------------------------------------------------------===//

#include "CPU/Device/Algorithms.h"
#include "Checks.h"
#include "Options.h"

namespace sgrad::runtime::cpu {

template <typename Index>
static GroupResults groupIndices(CPUDevice &device, const GroupArgs &args) {
  // One pass of counting writes to as many places at once as there are groups,
  // which is fast while they all stay in cache.
  constexpr int64_t kMaxCounted = 1 << 16;
  const Index *indices = args.indices.getData<Index>();
  const int64_t count = args.indices.getNumElements(), size = args.size;
  checkGroupable(count);
  auto getKey = [=](int64_t i) {
    return int64_t(std::min<uint64_t>(indices[i], size));
  };
  if (args.sorted)
    return {device.allocateArray<int32_t>(0).getBuffer(),
            findOffsets(device, count, size, [=](int64_t i) {
              return int64_t(indices[i]);
            }).getBuffer()};

  bool isSorted =
      findFirst(device, std::max<int64_t>(count - 1, 0),
                [&](int64_t i) { return getKey(i) > getKey(i + 1); }) < 0;
  if (!isSorted && size <= kMaxCounted) {
    auto order = device.allocateArray<int32_t>(count);
    Array<int32_t> starts = sortByCounting(
        device, count, size + 1, getKey,
        [&, to = order.data()](int32_t begin, int32_t end, int32_t *cursors) {
          for (int32_t i = begin; i < end; ++i)
            to[cursors[getKey(i)]++] = i;
        });
    return {order.getBuffer(), starts.getBuffer().reshape({size + 1})};
  }
  auto order =
      tabulate<int32_t>(device, count, [](int64_t i) { return int32_t(i); });
  if (isSorted)
    return {order.getBuffer(),
            findOffsets(device, count, size, getKey).getBuffer()};
  auto keys = tabulate<uint64_t>(device, count, getKey);
  sortByKey(device, keys, order, countBits(size + 1));
  return {order.getBuffer(), findOffsets(device, count, size, [&](int64_t i) {
                               return int64_t(keys[i]);
                             }).getBuffer()};
}

static GroupResults group(CPUDevice &device, const GroupArgs &args) {
  return dispatchIndex(args.indices.getElement(), [&](auto index) {
    return groupIndices<decltype(index)>(device, args);
  });
}

static const RegisterKernels<group> registration;

} // namespace sgrad::runtime::cpu
