//===- Compaction.cuh - Places for a varying number of results --*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_COMPACTION_CUH
#define SPARSEGRAD_RUNTIME_CUDA_COMPACTION_CUH

#include "Launch.cuh"
#include "Primitives.h"

namespace sgrad::runtime::cuda {

/// Item i owns the positions from `offsets[i]` up to `offsets[i + 1]`.
struct Offsets {
  Array<int64_t> offsets;
  int64_t total = 0;

  const int64_t *get() const { return offsets.get(); }
};

/// Gives each of `items` items `count(i)` positions. Waits for the total.
template <typename Count>
Offsets computeOffsets(Stream &stream, int64_t items, Count count) {
  Array<int64_t> offsets = stream.allocate<int64_t>({items + 1});
  int64_t *out = offsets.get();
  forEach(stream, items + 1, [=] __device__(int64_t i) {
    out[i] = i < items ? int64_t(count(i)) : 0;
  });
  scanInPlace(stream, offsets);
  return {offsets, stream.read(out + items)};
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

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_COMPACTION_CUH
