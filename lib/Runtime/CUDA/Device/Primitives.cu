//===- Primitives.cu - Sort and scan --------------------------------------===//
//
// CUB is slow to compile, so this is its only user, with one type for each.
//
//===----------------------------------------------------------------------===//

#include "Launch.cuh"
#include "Primitives.h"

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

namespace sgrad::runtime::cuda {

/// A CUB algorithm is called twice: without scratch memory, it gives the size.
template <typename Algorithm>
static void runWithScratch(Stream &stream, const char *action,
                           Algorithm algorithm) {
  Stream::Turn turn(stream);
  size_t bytes = 0;
  check(algorithm(nullptr, bytes, turn.get()), action);
  Buffer scratch = stream.allocate(SGRAD_I8, {greatest<int64_t>(bytes, 1)});
  check(algorithm(scratch.getData(), bytes, turn.get()), action);
}

Array<int64_t> iota(Stream &stream, int64_t count) {
  Array<int64_t> result = stream.allocate<int64_t>({count});
  int64_t *out = result.get();
  forEach(stream, count, [=] __device__(int64_t i) { out[i] = i; });
  return result;
}

void sortPairs(Stream &stream, Array<uint64_t> &keys, Array<int32_t> &values,
               int bits) {
  int64_t count = keys.getNumElements();
  if (count > kMaxEntries)
    fail("the GPU sorts at most ", kMaxEntries, " entries, but got ", count);
  if (count <= 1 || bits == 0)
    return;
  Array<uint64_t> spareKeys = stream.allocate<uint64_t>({count});
  Array<int32_t> spareValues = stream.allocate<int32_t>({count});
  cub::DoubleBuffer<uint64_t> keyHalves(keys.get(), spareKeys.get());
  cub::DoubleBuffer<int32_t> valueHalves(values.get(), spareValues.get());
  runWithScratch(
      stream, "sort", [&](void *scratch, size_t &bytes, cudaStream_t handle) {
        return cub::DeviceRadixSort::SortPairs(scratch, bytes, keyHalves,
                                               valueHalves, int(count), 0, bits,
                                               handle);
      });
  if (keyHalves.selector)
    keys = spareKeys;
  if (valueHalves.selector)
    values = spareValues;
}

void scanInPlace(Stream &stream, const Array<int64_t> &counts) {
  runWithScratch(
      stream, "scan", [&](void *scratch, size_t &bytes, cudaStream_t handle) {
        return cub::DeviceScan::ExclusiveSum(scratch, bytes, counts.get(),
                                             counts.get(),
                                             counts.getNumElements(), handle);
      });
}

} // namespace sgrad::runtime::cuda
