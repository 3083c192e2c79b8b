//===- TransposedValues.cpp - Values in a transpose's order ---------------===//
//
// Putting values in a transpose's order takes a random read for each. A fixed
// graph brings the same values at every step, and comparing them with a copy is
// several times faster than that.
//
//===----------------------------------------------------------------------===//

#include "TransposedValues.h"

#include "CPU/Device/Algorithms.h"

#include <cstring>

namespace sgrad::runtime::cpu {
namespace {

/// Both directions of a permutation are gathers, since threads that scatter
/// fight over cache lines.
void permute(CPUDevice &device, const Buffer &from,
             const Array<int32_t> &sources, const Buffer &to) {
  int64_t count = sources.size(),
          heads = from.getNumElements(1, from.getRank());
  dispatchFloat(from.getElement(), [&](auto zero) {
    using T = decltype(zero);
    const T *in = from.getData<T>();
    T *out = to.getData<T>();
    if (heads == 1)
      return device.parallelFor(
          count, 8.0 * count, [&](int64_t begin, int64_t end) {
            gatherValues(in, 1, sources, begin, end, out + begin);
          });
    device.forEach(count, 8 + heads, [&](int64_t i) {
      std::copy_n(in + sources[i] * heads, heads, out + i * heads);
    });
  });
}

struct Positions {
  /// The inverse of the plan's `entries`.
  Array<int32_t> ofEntries;
};

/// The values of a plan's last product.
struct LastValues {
  mutable std::mutex mutex;
  /// A digest of some of them, which spares changing values the copy.
  mutable uint64_t digest = 0;
  /// Both are absent until the digest has come twice in a row.
  mutable Buffer original, permuted;
  /// How often the digest has come again with other values.
  mutable int falseHopes = 0;
};

uint64_t digestSample(const Buffer &values) {
  constexpr int64_t kSamples = 64;
  int64_t words = values.getBytes() / 4;
  uint64_t digest = values.getBytes() + values.getElement();
  for (int64_t i = 0; i < kSamples; ++i) {
    uint32_t word;
    std::memcpy(&word, values.getData<char>() + i * words / kSamples * 4, 4);
    digest = (digest ^ word) * 0x9E3779B97F4A7C15;
  }
  return digest;
}

} // namespace

bool areAllEqual(CPUDevice &device, const Buffer &values) {
  int64_t size = getElementBytes(values.getElement());
  const char *bytes = values.getData<char>();
  return haveSameBytes(device, bytes, bytes + size, values.getBytes() - size);
}

Buffer toPlanOrder(CPUDevice &device, const RowPlan &plan,
                   const Buffer &values) {
  Buffer result = device.allocate(values.getElement(), values.getShape());
  permute(device, values, plan.entries, result);
  return result;
}

void toPatternOrder(CPUDevice &device, const RowPlan &plan, const Buffer &from,
                    const Buffer &to) {
  const auto &positions = plan.memo->memoize<Positions>({}, [&] {
    auto inverse = device.allocateArray<int32_t>(plan.numEntries);
    device.forEach(plan.numEntries, 4,
                   [&](int64_t i) { inverse[plan.entries[i]] = int32_t(i); });
    return Positions{inverse};
  });
  permute(device, from, positions.ofEntries, to);
}

Buffer recallPlanOrder(CPUDevice &device, const RowPlan &plan,
                       const Buffer &values) {
  constexpr int kMaxFalseHopes = 4;
  const auto &last =
      plan.memo->memoize<LastValues>({}, [] { return LastValues(); });
  ForkGuard guard;
  std::unique_lock<std::mutex> lock(last.mutex, std::try_to_lock);
  if (!lock || last.falseHopes == kMaxFalseHopes)
    return {};
  uint64_t digest = digestSample(values);
  bool repeats = std::exchange(last.digest, digest) == digest;
  if (repeats && !last.original) {
    Buffer original = device.allocate(values.getElement(), values.getShape());
    device.copy(original.getData(), values.getData(), values.getBytes());
    last.permuted = toPlanOrder(device, plan, original);
    last.original = original;
  } else if (!repeats || values.getElement() != last.original.getElement() ||
             values.getBytes() != last.original.getBytes() ||
             !haveSameBytes(device, values.getData(), last.original.getData(),
                            values.getBytes())) {
    last.falseHopes += bool(last.original) && repeats;
    last.original = last.permuted = {};
  }
  return last.permuted;
}

} // namespace sgrad::runtime::cpu
