//===- Algorithms.cpp - Parallel searching and sorting --------------------===//

#include "Algorithms.h"
#include "Checks.h"

#include <cstring>

namespace sgrad::runtime::cpu {

/// A radix sort, lowest digit first, with one histogram per thread.
void sortByKey(CPUDevice &device, Array<uint64_t> &keys,
               Array<int32_t> &payload, int bits) {
  int64_t count = keys.size();
  if (count < 2 || !bits)
    return;
  int passes = divideCeil(bits, std::clamp(countBits(count), 4, 11));
  int digitBits = divideCeil(bits, passes);
  int64_t digits = int64_t(1) << digitBits;
  int64_t blocks =
      std::min<int64_t>(device.getNumThreads(), divideCeil(count, 1 << 14));
  int64_t blockSize = divideCeil(count, blocks);
  auto sortedKeys = device.allocateArray<uint64_t>(count);
  auto sortedPayload = device.allocateArray<int32_t>(count);
  std::vector<uint32_t> cursors(blocks * digits);

  for (int shift = 0; shift < bits; shift += digitBits) {
    auto sweep = [&](auto visit) {
      device.forEach(blocks, 4.0 * blockSize, [&](int64_t block) {
        uint32_t *own = &cursors[block * digits];
        const uint64_t *key = keys.data();
        uint64_t mask = digits - 1;
        int64_t end = std::min(count, (block + 1) * blockSize);
        for (int64_t i = block * blockSize, low = shift; i < end; ++i)
          visit(i, own[key[i] >> low & mask]++);
      });
    };
    std::fill(cursors.begin(), cursors.end(), 0);
    sweep([](int64_t, uint32_t) {});
    uint32_t start = 0;
    for (int64_t digit = 0; digit < digits; ++digit)
      for (int64_t block = 0; block < blocks; ++block)
        start += std::exchange(cursors[block * digits + digit], start);
    sweep([&](int64_t from, uint32_t to) {
      sortedKeys[to] = keys[from];
      sortedPayload[to] = payload[from];
    });
    std::swap(keys, sortedKeys);
    std::swap(payload, sortedPayload);
  }
}

void sumPartials(CPUDevice &device, const Buffer &partials,
                 const Buffer &result) {
  int64_t size = result.getNumElements();
  int64_t count = partials.getNumElements() / size;
  dispatchFloat(result.getElement(), [&](auto zero) {
    using T = decltype(zero);
    dispatchFloat(partials.getElement(), [&](auto partial) {
      device.forEach(size, count, [&](int64_t i) {
        double sum = 0;
        for (int64_t part = 0; part < count; ++part)
          sum += partials.getData<decltype(partial)>()[part * size + i];
        result.getData<T>()[i] = T(sum);
      });
    });
  });
}

static int64_t findOutside(CPUDevice &device, const FindOutsideArgs &args) {
  double low = args.low, high = args.high, exempt = args.exempt;
  return dispatchElement(args.x.getElement(), [&](auto zero) {
    const auto *data = args.x.getData<decltype(zero)>();
    return findFirst(device, args.x.getNumElements(), [=](int64_t i) {
      auto value = double(data[i]);
      return !((value >= low && value <= high) || value == exempt);
    });
  });
}

bool haveSameBytes(CPUDevice &device, const void *lhs, const void *rhs,
                   int64_t bytes) {
  constexpr int64_t kBlock = 1 << 16;
  std::atomic<bool> same(true);
  device.forEach(divideCeil(bytes, kBlock), kBlock / 8.0, [&](int64_t block) {
    int64_t begin = block * kBlock;
    if (same.load(std::memory_order_relaxed) &&
        std::memcmp(static_cast<const char *>(lhs) + begin,
                    static_cast<const char *>(rhs) + begin,
                    std::min(kBlock, bytes - begin)) != 0)
      same = false;
  });
  return same;
}

static bool areIdentical(CPUDevice &device, const AreIdenticalArgs &args) {
  return haveSameBytes(device, args.lhs.getData(), args.rhs.getData(),
                       args.lhs.getBytes());
}

static const RegisterKernels<areIdentical, findOutside> registration;

} // namespace sgrad::runtime::cpu
