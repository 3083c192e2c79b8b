//===- Select.cpp - Patterns picked from another's entries ----------------===//

#include "CPU/Device/Algorithms.h"
#include "CompressedRows.h"
#include "SparseGrad/Runtime/Kernels/Pattern.h"

namespace sgrad::runtime::cpu {
namespace {

Selection buildPermutation(CPUDevice &device, const Pattern &pattern,
                           const Shape &order) {
  Levels levels;
  Shape shape;
  for (int64_t level : order) {
    levels.push_back(getLevels(device, pattern).at(level));
    shape.push_back(pattern.getShape()[level]);
  }
  // Trailing levels that keep their order stay sorted through a stable sort.
  auto unsorted =
      std::is_sorted_until(order.rbegin(), order.rend(), std::greater<>());
  size_t numKeys = order.rend() - unsorted;
  int64_t count = pattern.getNumEntries();
  if (!numKeys)
    return {nullptr, tabulate<int64_t>(device, count, [](int64_t i) {
                       return i;
                     }).getBuffer()};
  Array<int32_t> sources = sortEntries(device, levels, shape, count, numKeys);
  return {makeRef<CPUPattern>(shape, count, std::move(levels)),
          tabulate<int64_t>(device, count, [&](int64_t i) {
            return sources[i];
          }).getBuffer()};
}

} // namespace

PatternRef pickEntries(CPUDevice &device, const Levels &levels,
                       const Shape &shape, const Array<int64_t> &sources) {
  Levels picked;
  for (const Array<int64_t> &level : levels)
    picked.push_back(tabulate<int64_t>(
        device, sources.size(), [&](int64_t i) { return level[sources[i]]; }));
  return makeRef<CPUPattern>(shape, sources.size(), std::move(picked));
}

static Selection permute(CPUDevice &device, const PermuteArgs &args) {
  Selection selection = args.pattern.memoize<Selection>(args.order, [&] {
    return buildPermutation(device, args.pattern, args.order);
  });
  // The identity's result is left out of the memo, where it would be a cycle.
  if (!selection.pattern)
    selection.pattern = &args.pattern;
  return selection;
}

static Selection filter(CPUDevice &device, const FilterArgs &args) {
  const Pattern &pattern = args.pattern;
  const auto *flags = args.keep.getData<uint8_t>();
  Array<int64_t> sources = findAll(device, pattern.getNumEntries(),
                                   [=](int64_t i) { return flags[i] != 0; });
  if (sources.size() == pattern.getNumEntries())
    return {&pattern, sources.getBuffer()};
  return {pickEntries(device, getLevels(device, pattern), pattern.getShape(),
                      sources),
          sources.getBuffer()};
}

static Selection selectRows(CPUDevice &device, const SelectRowsArgs &args) {
  const Pattern &pattern = args.pattern;
  Shape shape = pattern.getShape();
  const int64_t numRows = args.indices.getNumElements();
  // Otherwise, offsets for all rows could outweigh the entries.
  const bool isCompressed =
      shape.size() == 2 && shape[0] <= 4 * pattern.getNumEntries() &&
      std::max({shape[0], shape[1], numRows}) < kMaxEntries;
  const CompressedRows matrix =
      isCompressed ? getCompressedRows(device, pattern) : CompressedRows();
  const Levels levels = isCompressed ? Levels() : getLevels(device, pattern);
  auto findRow = [&](int64_t row) -> std::pair<int64_t, int64_t> {
    if (isCompressed)
      return {matrix.offsets[row], matrix.offsets[row + 1]};
    auto [begin, end] =
        std::equal_range(levels[0].begin(), levels[0].end(), row);
    return {begin - levels[0].begin(), end - levels[0].begin()};
  };

  auto begins = device.allocateArray<int64_t>(numRows);
  auto offsets = device.allocateArray<int64_t>(numRows + 1);
  offsets[0] = 0;
  dispatchIndex(args.indices.getElement(), [&](auto zero) {
    device.forEach(numRows, isCompressed ? 16 : 128, [&](int64_t i) {
      auto [begin, end] = findRow(args.indices.getData<decltype(zero)>()[i]);
      begins[i] = begin;
      offsets[i + 1] = end - begin;
    });
  });
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  int64_t count = offsets[numRows];
  checkNumEntries(count);
  auto sources = device.allocateArray<int64_t>(count);
  device.forEach(numRows, 8 + count / (numRows + 1.0), [&](int64_t i) {
    std::iota(&sources[offsets[i]], &sources[offsets[i + 1]], begins[i]);
  });

  if (isCompressed) {
    CompressedRows picked{
        numRows,
        shape[1],
        tabulate<int32_t>(device, numRows + 1,
                          [&](int64_t i) { return offsets[i]; }),
        allocateColumns(device, count),
        {}};
    device.forEach(count, 2, [&](int64_t i) {
      picked.columns[i] = matrix.columns[sources[i]];
    });
    return {makePattern(picked), sources.getBuffer()};
  }
  Levels picked{expandOffsets(device, offsets.data(), numRows)};
  for (size_t level = 1; level < levels.size(); ++level)
    picked.push_back(tabulate<int64_t>(
        device, count, [&](int64_t i) { return levels[level][sources[i]]; }));
  shape[0] = numRows;
  return {makeRef<CPUPattern>(shape, count, std::move(picked)),
          sources.getBuffer()};
}

static const RegisterKernels<permute, filter, selectRows> registration;

} // namespace sgrad::runtime::cpu
