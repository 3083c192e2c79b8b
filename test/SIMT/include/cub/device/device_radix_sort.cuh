//===- device_radix_sort.cuh - Stands in for CUB's sort ---------*- C++ -*-===//

#ifndef SPARSEGRAD_SIMT_CUB_DEVICE_RADIX_SORT_CUH
#define SPARSEGRAD_SIMT_CUB_DEVICE_RADIX_SORT_CUH

#include <algorithm>
#include <cuda_runtime.h>
#include <vector>

// NOLINTBEGIN: the names are CUB's.
namespace cub {

template <typename T>
struct DoubleBuffer {
  DoubleBuffer(T *current, T *alternate) : d_buffers{current, alternate} {}

  T *d_buffers[2];
  int selector = 0;
};

struct DeviceRadixSort {
  /// As in CUB, the number of passes decides which half holds the result, and
  /// the other is overwritten.
  template <typename Key, typename Value>
  static cudaError_t SortPairs(void *scratch, size_t &scratchBytes,
                               DoubleBuffer<Key> &keys,
                               DoubleBuffer<Value> &values, int count,
                               int beginBit, int endBit, cudaStream_t stream) {
    if (beginBit < 0 || endBit <= beginBit || endBit > 8 * int(sizeof(Key)))
      return cudaErrorInvalidValue;
    if (!scratch) {
      scratchBytes = 256;
      return cudaSuccess;
    }
    int flip = (endBit - beginBit + 7) / 8 % 2;
    simt::enqueue(stream, [=, bytes = scratchBytes] {
      std::memset(scratch, 0, bytes);
      std::vector<std::pair<Key, Value>> pairs(count);
      for (int i = 0; i < count; ++i)
        pairs[i] = {keys.d_buffers[keys.selector][i],
                    values.d_buffers[values.selector][i]};
      Key mask = ~Key(0) >> (8 * sizeof(Key) - (endBit - beginBit)) << beginBit;
      std::stable_sort(pairs.begin(), pairs.end(), [&](auto &lhs, auto &rhs) {
        return (lhs.first & mask) < (rhs.first & mask);
      });
      for (int half : {0, 1}) {
        std::fill_n(keys.d_buffers[half], count, Key(-1));
        std::fill_n(values.d_buffers[half], count, Value(-1));
      }
      for (int i = 0; i < count; ++i)
        std::tie(keys.d_buffers[keys.selector ^ flip][i],
                 values.d_buffers[values.selector ^ flip][i]) = pairs[i];
    });
    keys.selector ^= flip;
    values.selector ^= flip;
    return cudaSuccess;
  }
};

} // namespace cub
// NOLINTEND

#endif // SPARSEGRAD_SIMT_CUB_DEVICE_RADIX_SORT_CUH
