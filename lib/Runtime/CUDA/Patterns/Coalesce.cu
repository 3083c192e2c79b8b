//===- Coalesce.cu - Builds patterns from unchecked lists -----------------===//

#include "CUDA/Device/Compaction.cuh"
#include "CUDA/Device/CudaDevice.h"
#include "Checks.h"
#include "CudaPattern.cuh"
#include "SparseGrad/Runtime/Kernels/Pattern.h"

namespace sgrad::runtime::cuda {

Buffer gatherList(Stream &stream, const Buffer &list, const Buffer &sources) {
  Buffer result = allocateList(stream, list.getSize(0), sources.getSize(0));
  Coordinates from(list), to(result);
  Indices source(sources);
  forEach(stream, to.count,
          [=] __device__(int64_t i) { to.copy(i, from, source[i]); });
  return result;
}

/// Packs as many levels as fit into a key, from the last to the first, so the
/// shape's product may pass 64 bits.
Array<int32_t> sortList(Stream &stream, const Buffer &list, const Shape &shape,
                        int levels) {
  Coordinates from(list);
  PerLevel widths(shape);
  for (int64_t &width : widths.at)
    width = countBits(width);
  Array<int32_t> order = stream.allocate<int32_t>({from.count});
  Array<uint64_t> keys = stream.allocate<uint64_t>({from.count});
  int end = levels;
  do {
    int begin = end;
    int64_t bits = 0;
    while (begin > 0 && bits + widths.at[begin - 1] <= 64)
      bits += widths.at[--begin];
    int32_t *source = order.get();
    uint64_t *out = keys.get();
    forEach(stream, from.count, [=] __device__(int64_t i) {
      if (end == levels)
        source[i] = int32_t(i);
      uint64_t key = 0;
      for (int level = begin; level < end; ++level)
        key = key << widths.at[level] | from.at(level, source[i]);
      out[i] = key;
    });
    sortPairs(stream, keys, order, int(bits));
    end = begin;
  } while (end > 0);
  return order;
}

Coalesced coalesce(Stream &stream, const Buffer &list, const Shape &shape) {
  Coordinates from(list);
  PerLevel sizes(shape);
  // One search finds a coordinate out of range, or else an entry out of order.
  int64_t coordinates = list.getNumElements();
  int64_t bad =
      findFirst(stream, coordinates + from.count, [=] __device__(int64_t i) {
        if (i < coordinates)
          return uint64_t(from.data[i]) >= uint64_t(sizes.at[i / from.count]);
        i -= coordinates;
        return i > 0 && from.compare(i - 1, from, i) >= 0;
      });
  if (bad < 0)
    return {makeRef<CudaPattern>(shape, list), iota(stream, from.count), true};
  if (bad < coordinates)
    fail("coordinate ", stream.read(from.data + bad), " of entry ",
         bad % from.count, " is outside dimension ", bad / from.count,
         ", of size ", shape[bad / from.count]);

  Array<int32_t> order = sortList(stream, list, shape, from.rank);
  const int32_t *source = order.get();
  Offsets firsts =
      computeOffsets(stream, from.count, [=] __device__(int64_t i) {
        return i == 0 || from.compare(source[i - 1], from, source[i]) != 0;
      });
  Buffer unique = allocateList(stream, from.rank, firsts.total);
  Array<int64_t> positions = stream.allocate<int64_t>({from.count});
  Coordinates to(unique);
  const int64_t *seen = firsts.get();
  int64_t *position = positions.get();
  forEach(stream, from.count, [=] __device__(int64_t i) {
    position[source[i]] = seen[i + 1] - 1;
    if (seen[i + 1] != seen[i])
      to.copy(seen[i], from, source[i]);
  });
  return {makeRef<CudaPattern>(shape, unique), positions, false};
}

static int64_t readIndex(Stream &stream, const Buffer &indices, int64_t i) {
  return dispatchIndex(indices.getElement(), [&](auto zero) -> int64_t {
    return stream.read(indices.getData<decltype(zero)>() + i);
  });
}

static Coalesced fromCoordinates(CudaDevice &device,
                                 const FromCoordinatesArgs &args) {
  Stream &stream = device.getStream();
  checkCoordinateList(args.coordinates, args.sizes);
  Buffer list = stream.allocate(SGRAD_I64, args.coordinates.getShape());
  Indices from(args.coordinates);
  Coordinates to(list);
  forEach(stream, list.getNumElements(),
          [=] __device__(int64_t i) { to.data[i] = from[i]; });
  return coalesce(stream, list, args.sizes);
}

static Coalesced fromOffsets(CudaDevice &device, const FromOffsetsArgs &args) {
  Stream &stream = device.getStream();
  const Buffer &offsets = args.offsets;
  const Shape &shape = args.sizes;
  int64_t rows = checkOffsetList(offsets, args.columns, shape);
  int64_t count = args.columns.getNumElements();
  Indices offset(offsets), column(args.columns);
  // Positions 0 and rows + 1 stand for the two ends.
  int64_t bad = findFirst(stream, rows + 2, [=] __device__(int64_t i) {
    if (i == 0)
      return offset[0] != 0;
    return i <= rows ? offset[i] < offset[i - 1] : offset[rows] != count;
  });
  if (bad == 0)
    fail("row offsets must start at 0, but start at ",
         readIndex(stream, offsets, 0));
  if (bad > rows)
    fail("row offsets must end at the number of entries, ", count,
         ", but end at ", readIndex(stream, offsets, rows));
  if (bad > 0)
    fail("row offsets must not decrease, but offset ", bad, " is ",
         readIndex(stream, offsets, bad), ", after ",
         readIndex(stream, offsets, bad - 1));

  Buffer list = allocateList(stream, shape.size(), count);
  Coordinates to(list);
  PerLevel sizes(shape);
  forEach(stream, count, [=] __device__(int64_t entry) {
    int64_t row = partitionPoint(
        0, rows, [&](int64_t i) { return offset[i + 1] <= entry; });
    to.unflatten(entry, row, sizes, to.rank - 1);
    to.at(to.rank - 1, entry) = column[entry];
  });
  return coalesce(stream, list, shape);
}

static PatternRef fromMask(CudaDevice &device, const FromMaskArgs &args) {
  Stream &stream = device.getStream();
  const Buffer &mask = args.mask;
  // A thread takes several elements, to keep the offsets smaller than the mask.
  constexpr int64_t kSpan = 16;
  const auto *set = mask.getData<uint8_t>();
  int64_t size = mask.getNumElements(), spans = divideUp(size, kSpan);
  Offsets found = computeOffsets(stream, spans, [=] __device__(int64_t span) {
    int count = 0;
    for (int64_t i = span * kSpan; i < least(size, (span + 1) * kSpan); ++i)
      count += set[i] != 0;
    return count;
  });
  Buffer list = allocateList(stream, mask.getRank(), found.total);
  Coordinates to(list);
  PerLevel sizes(mask.getShape());
  const int64_t *first = found.get();
  forEach(stream, spans, [=] __device__(int64_t span) {
    for (int64_t i = span * kSpan, entry = first[span]; entry < first[span + 1];
         ++i)
      if (set[i])
        to.unflatten(entry++, i, sizes, to.rank);
  });
  return makeRef<CudaPattern>(mask.getShape(), list);
}

static const RegisterKernels<fromCoordinates, fromOffsets, fromMask>
    registration;

} // namespace sgrad::runtime::cuda
