//===- Order.cpp - The smallest keys of each row --------------------------===//

#include "CPU/Device/Algorithms.h"
#include "Options.h"

namespace sgrad::runtime::cpu {
namespace {

template <typename Key>
class Selector {
public:
  Selector(int64_t length, int64_t count)
      : length(length), count(count),
        minima(std::min(length, divideCeil(2 * count, kBlock) * kBlock)) {}

  void select(const Key *keys, int64_t *positions) {
    const Key bound = findBound(keys);
    candidates.clear();
    for (int64_t begin = 0; begin < length; begin += kBlock) {
      int64_t found[kBlock], numFound = 0;
      for (int64_t i = begin; i < std::min(length, begin + kBlock); ++i) {
        found[numFound] = i;
        numFound += keys[i] <= bound;
      }
      for (int64_t i = 0; i < numFound; ++i)
        candidates.emplace_back(keys[found[i]], found[i]);
    }
    auto last = candidates.begin() + count;
    std::nth_element(candidates.begin(), last, candidates.end());
    std::sort(candidates.begin(), last);
    for (int64_t i = 0; i < count; ++i)
      positions[i] = candidates[i].second;
  }

private:
  static constexpr int64_t kBlock = 64;

  /// The keys are dealt out to a few heaps. At least `count` keys, and seldom
  /// many more, are at most the `count`th of the heaps' minima.
  Key findBound(const Key *keys) {
    const auto heaps = int64_t(minima.size());
    Key *__restrict least = minima.data();
    std::copy_n(keys, heaps, least);
    for (int64_t begin = heaps; begin < length; begin += heaps)
      for (int64_t i = 0, end = std::min(heaps, length - begin); i < end; ++i)
        least[i] = std::min(least[i], keys[begin + i]);
    std::nth_element(least, least + count - 1, least + heaps);
    return least[count - 1];
  }

  const int64_t length, count;
  std::vector<Key> minima;
  std::vector<std::pair<Key, int64_t>> candidates;
};

/// A radix sort of all keys at once, whose last digit is the row.
template <typename Key>
void sortRows(CPUDevice &device, const OrderArgs &args, int64_t *positions) {
  const Key *keys = args.keys.getData<Key>();
  const int64_t rows = args.keys.getSize(0), length = args.keys.getSize(1);
  const int64_t size = rows * length;
  checkGroupable(size);
  auto order = tabulate<int32_t>(device, size, [](int64_t i) { return i; });
  auto digits =
      tabulate<uint64_t>(device, size, [=](int64_t i) { return keys[i]; });
  sortByKey(device, digits, order, int(args.bits));
  device.forEach(size, 4, [&](int64_t i) {
    digits[i] = uint32_t(order[i]) / uint32_t(length);
  });
  sortByKey(device, digits, order, countBits(rows));
  device.forEach(rows, args.count, [&](int64_t row) {
    for (int64_t i = 0; i < args.count; ++i)
      positions[row * args.count + i] = order[row * length + i] - row * length;
  });
}

} // namespace

static Buffer order(CPUDevice &device, const OrderArgs &args) {
  // Comparing beats a radix sort on this many keys, or on a small share of
  // them.
  constexpr int64_t kFewKeys = 64, kSmallShare = 16;
  const int64_t rows = args.keys.getSize(0), length = args.keys.getSize(1);
  Buffer result = device.allocate(SGRAD_I64, {rows, args.count});
  auto *positions = result.getData<int64_t>();
  if (!result.getNumElements())
    return result;
  dispatchIndex(args.keys.getElement(), [&](auto zero) {
    using Key = std::make_unsigned_t<decltype(zero)>;
    if (args.count > std::max(kFewKeys, length / kSmallShare))
      return sortRows<Key>(device, args, positions);
    device.parallelFor(rows, rows * (4.0 * length + 64.0 * args.count),
                       [&](int64_t begin, int64_t end) {
                         Selector<Key> selector(length, args.count);
                         for (int64_t row = begin; row < end; ++row)
                           selector.select(args.keys.getData<Key>() +
                                               row * length,
                                           positions + row * args.count);
                       });
  });
  return result;
}

static const RegisterKernels<order> registration;

} // namespace sgrad::runtime::cpu
