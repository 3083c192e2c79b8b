//===- Merge.cpp - Comparing and combining two patterns -------------------===//

#include "CPU/Device/Algorithms.h"
#include "CompressedRows.h"
#include "SparseGrad/Runtime/Kernels/Pattern.h"

namespace sgrad::runtime::cpu {
namespace {

/// For each entry of `needles`, its entry in `haystack`; or, if there is none,
/// the complement of the entry that it would come before.
Array<int32_t> locate(CPUDevice &device, const Pattern &needles,
                      const Pattern &haystack) {
  const Levels &sought = getLevels(device, needles),
               &among = getLevels(device, haystack);
  int64_t count = needles.getNumEntries(), size = haystack.getNumEntries();
  auto places = device.allocateArray<int32_t>(count);
  device.parallelFor(count, 16.0 * count, [&](int64_t begin, int64_t end) {
    int64_t place = 0;
    for (int64_t i = begin; i < end; ++i) {
      auto isBefore = [&](int64_t j) {
        return compareEntries(among, j, sought, i) < 0;
      };
      // Doubling steps keep the cost near that of the smaller pattern.
      int64_t step = 1;
      for (; place + step <= size && isBefore(place + step - 1); step *= 2)
        place += step;
      place = findPartition(place, std::min(size, place + step - 1), isBefore);
      bool found = place < size && !compareEntries(among, place, sought, i);
      places[i] = found ? place++ : ~place;
    }
  });
  return places;
}

template <typename T>
bool areSame(CPUDevice &device, const Array<T> &lhs, const Array<T> &rhs) {
  auto differs = [left = lhs.data(), right = rhs.data()](int64_t i) {
    return left[i] != right[i];
  };
  return findFirst(device, lhs.size(), differs) < 0;
}

bool haveSameEntries(CPUDevice &device, const Pattern &lhs,
                     const Pattern &rhs) {
  if (&lhs == &rhs)
    return true;
  if (lhs.getShape() != rhs.getShape() ||
      lhs.getNumEntries() != rhs.getNumEntries())
    return false;
  if (isCompressed(lhs) && isCompressed(rhs)) {
    const CompressedRows &left = getCompressedRows(device, lhs),
                         &right = getCompressedRows(device, rhs);
    return areSame(device, left.offsets, right.offsets) &&
           areSame(device, left.columns, right.columns);
  }
  const Levels &left = getLevels(device, lhs), &right = getLevels(device, rhs);
  return std::equal(left.begin(), left.end(), right.begin(),
                    [&](const Array<int64_t> &a, const Array<int64_t> &b) {
                      return areSame(device, a, b);
                    });
}

} // namespace

static PatternRef unite(CPUDevice &device, const UniteArgs &args) {
  const Pattern &lhs = args.lhs;
  const Pattern &rhs = args.rhs;
  if (&lhs == &rhs)
    return &lhs;
  Array<int32_t> places = locate(device, rhs, lhs);
  Array<int64_t> added =
      findAll(device, places.size(), [&](int64_t i) { return places[i] < 0; });
  int64_t count = lhs.getNumEntries() + added.size();
  if (count == lhs.getNumEntries())
    return &lhs;
  if (count == rhs.getNumEntries())
    return &rhs;
  checkNumEntries(count);

  const Levels &lefts = getLevels(device, lhs),
               &rights = getLevels(device, rhs);
  Levels levels(lhs.getRank());
  device.forEach(lhs.getRank(), 4.0 * count, [&](int64_t level) {
    const Array<int64_t> &left = lefts[level], &right = rights[level];
    levels[level] = device.allocateArray<int64_t>(count);
    int64_t *out = levels[level].data(), *next = left.begin();
    for (int64_t entry : added) {
      for (int64_t *end = left.begin() + ~places[entry]; next < end;)
        *out++ = *next++;
      *out++ = right[entry];
    }
    std::copy(next, left.end(), out);
  });
  return makeRef<CPUPattern>(lhs.getShape(), count, std::move(levels));
}

static PatternRef intersect(CPUDevice &device, const IntersectArgs &args) {
  const Pattern &lhs = args.lhs;
  const Pattern &rhs = args.rhs;
  if (&lhs == &rhs)
    return &lhs;
  if (rhs.getNumEntries() < lhs.getNumEntries())
    return intersect(device, {rhs, lhs});
  Array<int32_t> places = locate(device, lhs, rhs);
  Array<int64_t> shared =
      findAll(device, places.size(), [&](int64_t i) { return places[i] >= 0; });
  if (shared.size() == lhs.getNumEntries())
    return &lhs;
  return pickEntries(device, getLevels(device, lhs), lhs.getShape(), shared);
}

static Buffer align(CPUDevice &device, const AlignArgs &args) {
  const Buffer &values = args.values;
  if (haveSameEntries(device, args.from, args.to))
    return values;
  Array<int32_t> places = locate(device, args.to, args.from);
  Shape shape = values.getShape();
  shape[0] = args.to.getNumEntries();
  Buffer result = device.allocate(values.getElement(), shape);
  int64_t block = values.getNumElements(1, values.getRank());
  dispatchElement(values.getElement(), [&](auto zero) {
    const auto *in = values.getData<decltype(zero)>();
    auto *out = result.getData<decltype(zero)>();
    device.forEach(places.size(), 4 + block, [&](int64_t i) {
      int64_t place = places[i];
      for (int64_t j = 0; j < block; ++j)
        out[i * block + j] = place < 0 ? zero : in[place * block + j];
    });
  });
  return result;
}

static bool areEqual(CPUDevice &device, const AreEqualArgs &args) {
  return haveSameEntries(device, args.lhs, args.rhs);
}

static const RegisterKernels<unite, intersect, align, areEqual> registration;

} // namespace sgrad::runtime::cpu
