//===- Compaction.cuh - Places for items, by scan or by sort ----*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_DEVICE_COMPACTION_CUH
#define SPARSEGRAD_RUNTIME_CUDA_DEVICE_COMPACTION_CUH

#include "Launch.cuh"
#include "Primitives.h"

namespace sgrad::runtime::cuda {

/// Item i owns the positions from `offsets[i]` up to `offsets[i + 1]`.
struct Offsets {
  Array<int64_t> offsets;
  int64_t total = 0;

  const int64_t *get() const { return offsets.get(); }
};

/// Gives each of `items` items `count(i)` positions, as [items + 1] offsets.
template <typename Count>
Array<int64_t> scanCounts(Stream &stream, int64_t items, Count count) {
  Array<int64_t> offsets = stream.allocate<int64_t>({items + 1});
  int64_t *out = offsets.get();
  forEach(stream, items + 1, [=] __device__(int64_t i) {
    out[i] = i < items ? int64_t(count(i)) : 0;
  });
  scanInPlace(stream, offsets);
  return offsets;
}

/// The same, and waits for the total.
template <typename Count>
Offsets computeOffsets(Stream &stream, int64_t items, Count count) {
  Array<int64_t> offsets = scanCounts(stream, items, count);
  return {offsets, stream.read(offsets.get() + items)};
}

/// The i below `items` that satisfy `keep`, in order. Waits for their number.
template <typename Keep>
Array<int64_t> select(Stream &stream, int64_t items, Keep keep) {
  Offsets kept = computeOffsets(stream, items, keep);
  Array<int64_t> selected = stream.allocate<int64_t>({kept.total});
  const int64_t *offsets = kept.get();
  int64_t *out = selected.get();
  forEach(stream, items, [=] __device__(int64_t i) {
    if (offsets[i + 1] != offsets[i])
      out[offsets[i]] = i;
  });
  return selected;
}

struct Sorted {
  Array<uint64_t> keys;
  /// The item that each key belongs to.
  Array<int32_t> order;
};

/// A stable sort of `items` items by the low `bits` bits of `getKey(i)`.
template <typename GetKey>
Sorted sortBy(Stream &stream, int64_t items, int bits, GetKey getKey) {
  Sorted sorted{stream.allocate<uint64_t>({items}),
                stream.allocate<int32_t>({items})};
  uint64_t *key = sorted.keys.get();
  int32_t *item = sorted.order.get();
  forEach(stream, items, [=] __device__(int64_t i) {
    key[i] = uint64_t(getKey(i));
    item[i] = int32_t(i);
  });
  sortPairs(stream, sorted.keys, sorted.order, bits);
  return sorted;
}

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_DEVICE_COMPACTION_CUH
