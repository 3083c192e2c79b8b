//===- PatternAlgebra.cu - Patterns made from patterns --------------------===//
//
// Everything is a binary search in sorted coordinates, so nothing costs time or
// memory per empty row.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Device/Compaction.cuh"
#include "CUDA/Device/CudaDevice.h"
#include "Checks.h"
#include "CudaPattern.cuh"
#include "SparseGrad/Runtime/Kernels/Pattern.h"

#include <algorithm>

namespace sgrad::runtime::cuda {

static Buffer getLevel(const Buffer &list, int64_t level) {
  return {list.getView().owner,
          list.getData<int64_t>() + level * list.getSize(1),
          SGRAD_I64,
          {list.getSize(1)}};
}

static Buffer getCoordinates(CudaDevice &device, const CoordinatesArgs &args) {
  return getLevel(getList(args.pattern), args.level);
}

static Buffer getRowOffsets(CudaDevice &device, const RowOffsetsArgs &args) {
  Stream &stream = device.getStream();
  Array<int64_t> offsets = stream.allocate<int64_t>({args.numRows + 1});
  int64_t *offset = offsets.get();
  Coordinates from = view(args.pattern);
  PerLevel sizes(args.pattern.getShape());
  forEach(stream, args.numRows + 1, [=] __device__(int64_t row) {
    offset[row] = partitionPoint(0, from.count, [&](int64_t entry) {
      return from.flatten(entry, sizes, from.rank - 1) < row;
    });
  });
  return offsets;
}

/// Leaves the pattern null if `order` changes nothing.
static Selection buildPermutation(Stream &stream, const Pattern &pattern,
                                  const Shape &order) {
  int64_t count = pattern.getNumEntries();
  if (std::is_sorted(order.begin(), order.end()))
    return {nullptr, iota(stream, count)};
  Shape shape;
  Buffer list = allocateList(stream, order.size(), count);
  for (int64_t level : order) {
    stream.copy(getLevel(list, int64_t(shape.size())).getData(),
                getLevel(getList(pattern), level).getData(),
                count * int64_t(sizeof(int64_t)));
    shape.push_back(pattern.getShape()[level]);
  }
  // A stable sort leaves trailing levels in order if they ascend.
  int levels = pattern.getRank() - 1;
  while (order[levels - 1] < order[levels])
    --levels;
  Array<int32_t> sorted = sortList(stream, list, shape, levels);
  Array<int64_t> sources = stream.allocate<int64_t>({count});
  const int32_t *from = sorted.get();
  int64_t *to = sources.get();
  forEach(stream, count, [=] __device__(int64_t i) { to[i] = from[i]; });
  return {makeRef<CudaPattern>(shape, gatherList(stream, list, sorted)),
          sources};
}

static Selection permute(CudaDevice &device, const PermuteArgs &args) {
  Stream &stream = device.getStream();
  Selection result = stream.memoize<Selection>(args.pattern, args.order, [&] {
    return buildPermutation(stream, args.pattern, args.order);
  });
  if (!result.pattern)
    result.pattern = &args.pattern;
  return result;
}

/// `sources` ascend.
static PatternRef takeSubset(Stream &stream, const Pattern &pattern,
                             const Buffer &sources) {
  if (sources.getSize(0) == pattern.getNumEntries())
    return &pattern;
  return makeRef<CudaPattern>(pattern.getShape(),
                              gatherList(stream, getList(pattern), sources));
}

static Selection filter(CudaDevice &device, const FilterArgs &args) {
  Stream &stream = device.getStream();
  const auto *kept = args.keep.getData<uint8_t>();
  Buffer sources = select(stream, args.pattern.getNumEntries(),
                          [=] __device__(int64_t i) { return kept[i] != 0; });
  return {takeSubset(stream, args.pattern, sources), sources};
}

static Selection selectRows(CudaDevice &device, const SelectRowsArgs &args) {
  Stream &stream = device.getStream();
  Coordinates from = view(args.pattern);
  Indices row(args.indices);
  Shape shape = args.pattern.getShape();
  int64_t numRows = shape[0] = args.indices.getNumElements();
  Array<int64_t> starts = stream.allocate<int64_t>({numRows});
  int64_t *start = starts.get();
  Offsets slices = computeOffsets(stream, numRows, [=] __device__(int64_t i) {
    Range range = from.findPrefix(1, [&](int) { return row[i]; });
    start[i] = range.begin;
    return range.getSize();
  });
  checkNumEntries(slices.total);
  Buffer list = allocateList(stream, from.rank, slices.total);
  Array<int64_t> sources = stream.allocate<int64_t>({slices.total});
  Coordinates to(list);
  const int64_t *offsets = slices.get();
  int64_t *source = sources.get();
  forEach(stream, to.count, [=] __device__(int64_t entry) {
    int64_t i = findSegment(offsets, numRows, entry);
    source[entry] = start[i] + entry - offsets[i];
    to.copy(entry, from, source[entry]);
    to.at(0, entry) = i;
  });
  return {makeRef<CudaPattern>(shape, list), sources};
}

static PatternRef unite(CudaDevice &device, const UniteArgs &args) {
  Stream &stream = device.getStream();
  const Pattern &lhs = args.lhs;
  if (&lhs == &args.rhs)
    return &lhs;
  Coordinates left = view(lhs), right = view(args.rhs);
  Offsets added =
      computeOffsets(stream, right.count, [=] __device__(int64_t i) {
        return left.find(right, i) < 0;
      });
  if (added.total == 0)
    return &lhs;
  if (left.count + added.total == right.count)
    return &args.rhs;
  Buffer list = allocateList(stream, left.rank, left.count + added.total);
  Coordinates to(list);
  const int64_t *addedBefore = added.get();
  forEach(stream, left.count + right.count, [=] __device__(int64_t i) {
    int64_t j = i - left.count;
    if (j < 0)
      to.copy(i + addedBefore[right.countBefore(left, i)], left, i);
    else if (addedBefore[j + 1] != addedBefore[j])
      to.copy(addedBefore[j] + left.countBefore(right, j), right, j);
  });
  return makeRef<CudaPattern>(lhs.getShape(), list);
}

static PatternRef intersect(CudaDevice &device, const IntersectArgs &args) {
  Stream &stream = device.getStream();
  const Pattern &lhs = args.lhs;
  if (&lhs == &args.rhs)
    return &lhs;
  Coordinates left = view(lhs), right = view(args.rhs);
  Buffer sources = select(stream, left.count, [=] __device__(int64_t i) {
    return right.find(left, i) >= 0;
  });
  if (sources.getSize(0) == right.count && right.count != left.count)
    return &args.rhs;
  return takeSubset(stream, lhs, sources);
}

template <typename Word>
static void gatherBlocks(Stream &stream, const Buffer &values,
                         const int32_t *sources, const Buffer &result) {
  const Word *in = values.getData<Word>();
  Word *out = result.getData<Word>();
  int64_t words = result.getBytes() / int64_t(sizeof(Word));
  int64_t block = words / result.getSize(0);
  forEach(stream, words, [=] __device__(int64_t i) {
    int64_t source = sources[i / block];
    out[i] = source < 0 ? Word(0) : in[source * block + i % block];
  });
}

static Buffer align(CudaDevice &device, const AlignArgs &args) {
  Stream &stream = device.getStream();
  const Buffer &values = args.values;
  if (&args.from == &args.to)
    return values;
  Shape shape = values.getShape();
  shape[0] = args.to.getNumEntries();
  Buffer result = stream.allocate(values.getElement(), shape);
  if (result.getNumElements() == 0)
    return result;
  Coordinates have = view(args.from), want = view(args.to);
  Array<int32_t> sources = stream.allocate<int32_t>({want.count});
  int32_t *source = sources.get();
  forEach(stream, want.count, [=] __device__(int64_t i) {
    source[i] = int32_t(have.find(want, i));
  });
  if (getElementBytes(values.getElement()) % 4 == 0)
    gatherBlocks<uint32_t>(stream, values, source, result);
  else
    gatherBlocks<uint8_t>(stream, values, source, result);
  return result;
}

static bool areEqual(CudaDevice &device, const AreEqualArgs &args) {
  Stream &stream = device.getStream();
  if (&args.lhs == &args.rhs)
    return true;
  Coordinates left = view(args.lhs), right = view(args.rhs);
  if (args.lhs.getShape() != args.rhs.getShape() || left.count != right.count)
    return false;
  return findFirst(stream, left.count, [=] __device__(int64_t i) {
           return left.compare(i, right, i) != 0;
         }) < 0;
}

static const RegisterKernels<getCoordinates, permute, filter, selectRows, unite,
                             intersect, align, areEqual, getRowOffsets>
    registration;

} // namespace sgrad::runtime::cuda
