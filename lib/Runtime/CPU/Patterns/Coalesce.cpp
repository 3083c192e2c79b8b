//===- Coalesce.cpp - Building patterns from users' data ------------------===//

#include "CPU/Device/Algorithms.h"
#include "Checks.h"
#include "CompressedRows.h"
#include "SparseGrad/Runtime/Kernels/Pattern.h"

namespace sgrad::runtime::cpu {
namespace {

/// Widens the `count` coordinates that start at element `start` of `indices`,
/// and checks them against dimension `dim`.
Array<int64_t> readLevel(CPUDevice &device, const Buffer &indices,
                         int64_t start, int64_t count, const Shape &shape,
                         size_t dim) {
  Array<int64_t> level = dispatchIndex(indices.getElement(), [&](auto zero) {
    const auto *data = indices.getData<decltype(zero)>() + start;
    return tabulate<int64_t>(device, count, [=](int64_t i) { return data[i]; });
  });
  uint64_t size = shape[dim];
  int64_t entry = findFirst(
      device, count, [&](int64_t i) { return uint64_t(level[i]) >= size; });
  if (entry >= 0)
    fail("coordinate ", level[entry], " of entry ", entry,
         " is outside dimension ", dim, ", of size ", size);
  return level;
}

/// For a list that was canonical already.
Coalesced keepOrder(CPUDevice &device, const PatternRef &pattern,
                    bool omitsIdentity) {
  return {pattern,
          tabulate<int64_t>(device,
                            omitsIdentity ? 0 : pattern->getNumEntries(),
                            [](int64_t i) { return i; })
              .getBuffer(),
          /*wasCanonical=*/true};
}

Coalesced coalesce(CPUDevice &device, Levels levels, const Shape &shape,
                   int64_t count, bool omitsIdentity) {
  if (findFirst(device, std::max<int64_t>(count - 1, 0), [&](int64_t i) {
        return compareEntries(levels, i, levels, i + 1) >= 0;
      }) < 0)
    return keepOrder(device,
                     makeRef<CPUPattern>(shape, count, std::move(levels)),
                     omitsIdentity);

  Array<int32_t> order =
      sortEntries(device, levels, shape, count, levels.size());
  Array<int64_t> firsts = findAll(device, count, [&](int64_t i) {
    return !i || compareEntries(levels, i - 1, levels, i);
  });
  int64_t entries = firsts.size();
  auto positions = device.allocateArray<int64_t>(count);
  device.forEach(entries, 4, [&](int64_t entry) {
    int64_t end = entry + 1 < entries ? firsts[entry + 1] : count;
    for (int64_t i = firsts[entry]; i < end; ++i)
      positions[order[i]] = entry;
  });
  if (entries < count)
    return {pickEntries(device, levels, shape, firsts), positions.getBuffer()};
  return {makeRef<CPUPattern>(shape, count, std::move(levels)),
          positions.getBuffer()};
}

template <typename Index>
void checkOffsets(CPUDevice &device, const Index *offsets, int64_t numRows,
                  int64_t count) {
  if (offsets[0] != 0)
    fail("row offsets must start at 0, but start at ", offsets[0]);
  int64_t row = findFirst(
      device, numRows, [=](int64_t i) { return offsets[i + 1] < offsets[i]; });
  if (row >= 0)
    fail("row offsets must not decrease, but offset ", row + 1, " is ",
         offsets[row + 1], ", after ", offsets[row]);
  if (offsets[numRows] != count)
    fail("row offsets must end at the number of entries, ", count,
         ", but end at ", offsets[numRows]);
}

/// The pattern of a matrix that needs no sorting, or null.
PatternRef adoptRows(CPUDevice &device, const FromOffsetsArgs &args) {
  const Shape &shape = args.sizes;
  int64_t count = args.columns.getNumElements();
  if (shape.size() != 2 || std::max({shape[0], shape[1], count}) > kMaxEntries)
    return nullptr;
  CompressedRows matrix{
      shape[0], shape[1], {}, allocateColumns(device, count), {}};
  matrix.offsets = dispatchIndex(args.offsets.getElement(), [&](auto zero) {
    const auto *offsets = args.offsets.getData<decltype(zero)>();
    return tabulate<int32_t>(device, shape[0] + 1,
                             [=](int64_t i) { return offsets[i]; });
  });
  return copyColumns(device, args.columns, matrix) ? makePattern(matrix)
                                                   : nullptr;
}

} // namespace

Levels unravel(CPUDevice &device, Array<int64_t> positions,
               const Shape &shape) {
  Levels levels(shape.size());
  for (size_t dim = shape.size(); dim-- > 1;)
    levels[dim] = tabulate<int64_t>(device, positions.size(), [&](int64_t i) {
      return std::exchange(positions[i], positions[i] / shape[dim]) %
             shape[dim];
    });
  if (!shape.empty())
    levels[0] = std::move(positions);
  return levels;
}

Array<int32_t> sortEntries(CPUDevice &device, Levels &levels,
                           const Shape &shape, int64_t count, size_t numKeys) {
  auto order = tabulate<int32_t>(device, count, [](int64_t i) { return i; });
  // From the last level up, each round sorts by as many as fit in one key.
  Array<uint64_t> keys;
  size_t packed = 0;
  for (size_t begin = numKeys; begin;) {
    packed = begin;
    int bits = 0;
    while (begin && bits + countBits(shape[begin - 1]) <= 64)
      bits += countBits(shape[--begin]);
    keys = tabulate<uint64_t>(device, count, [&](int64_t i) {
      uint64_t key = 0;
      for (size_t level = begin; level < packed; ++level)
        key = key << countBits(shape[level]) | levels[level][order[i]];
      return key;
    });
    if (!begin)
      std::fill_n(levels.begin(), packed, Array<int64_t>());
    sortByKey(device, keys, order, bits);
  }

  // The last round's levels are unpacked, which is faster than gathering them.
  for (size_t level = packed; level < levels.size(); ++level)
    levels[level] = tabulate<int64_t>(
        device, count, [&](int64_t i) { return levels[level][order[i]]; });
  for (int shift = 0; packed--; shift += countBits(shape[packed])) {
    uint64_t mask = (uint64_t(1) << countBits(shape[packed])) - 1;
    levels[packed] = tabulate<int64_t>(device, count, [&](int64_t i) {
      return mask ? keys[i] >> shift & mask : 0;
    });
  }
  return order;
}

static Coalesced fromCoordinates(CPUDevice &device,
                                 const FromCoordinatesArgs &args) {
  const Shape &shape = args.sizes;
  checkCoordinateList(args.coordinates, shape);
  int64_t count = args.coordinates.getSize(1);
  Levels levels;
  for (size_t dim = 0; dim < shape.size(); ++dim)
    levels.push_back(
        readLevel(device, args.coordinates, dim * count, count, shape, dim));
  return coalesce(device, std::move(levels), shape, count, args.omitIdentity);
}

static Coalesced fromOffsets(CPUDevice &device, const FromOffsetsArgs &args) {
  const Shape &shape = args.sizes;
  int64_t numRows = checkOffsetList(args.offsets, args.columns, shape);
  int64_t count = args.columns.getNumElements();
  dispatchIndex(args.offsets.getElement(), [&](auto zero) {
    checkOffsets(device, args.offsets.getData<decltype(zero)>(), numRows,
                 count);
  });
  if (PatternRef pattern = adoptRows(device, args))
    return keepOrder(device, pattern, args.omitIdentity);

  Shape rowShape(shape.begin(), shape.end() - 1);
  Array<int64_t> rows =
      dispatchIndex(args.offsets.getElement(), [&](auto zero) {
        return expandOffsets(device, args.offsets.getData<decltype(zero)>(),
                             numRows);
      });
  Levels levels = unravel(device, std::move(rows), rowShape);
  levels.push_back(
      readLevel(device, args.columns, 0, count, shape, rowShape.size()));
  return coalesce(device, std::move(levels), shape, count, args.omitIdentity);
}

static PatternRef fromMask(CPUDevice &device, const FromMaskArgs &args) {
  const auto *flags = args.mask.getData<uint8_t>();
  Array<int64_t> positions = findAll(device, args.mask.getNumElements(),
                                     [=](int64_t i) { return flags[i] != 0; });
  checkNumEntries(positions.size());
  Shape shape = args.mask.getShape();
  return makeRef<CPUPattern>(shape, positions.size(),
                             unravel(device, positions, shape));
}

static Buffer getCoordinates(CPUDevice &device, const CoordinatesArgs &args) {
  return getLevels(device, args.pattern).at(args.level).getBuffer();
}

static const RegisterKernels<fromCoordinates, fromOffsets, fromMask,
                             getCoordinates>
    registration;

} // namespace sgrad::runtime::cpu
