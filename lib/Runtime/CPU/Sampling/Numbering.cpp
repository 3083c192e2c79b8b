//===- Numbering.cpp - Numbers keys by their first appearance -------------===//
//
// A table that threads shared would pass its cache lines back and forth. So
// each chunk of the list sorts its keys into bins, and then each bin finds its
// keys' first positions with a small table of its own. A key's number is the
// count of first positions before its own, which a bitmap gives from the cache.
//
//===----------------------------------------------------------------------===//

#include "Numbering.h"

#include "Draws.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

namespace sgrad::runtime::sampling {

using cpu::Array;

namespace {

constexpr uint32_t kEmpty = ~uint32_t(0);
constexpr int64_t kChunk = 1 << 13, kKeysPerBin = 1 << 14, kMaxBins = 256;
/// Clearing this many slots costs less than hashing one key.
constexpr int64_t kMaxSlotsPerKey = 16;
/// What each pass spends on a key, in scalar operations.
constexpr double kKeyCost = 8;

/// Finds the first position of each key. A key's code is the key itself, or a
/// hash that no other key has, and its low bits name its bin.
class Bins {
public:
  Bins(cpu::CPUDevice &device, const Array<int64_t> &keys, int64_t range);

  /// Writes the first positions of one chunk's keys.
  void getFirsts(int64_t chunk, uint32_t *firsts) const {
    int64_t begin = chunk * kChunk, end = std::min(count, begin + kChunk);
    for (int64_t i = begin; i < end; ++i)
      firsts[begin + places[i]] = found[i];
  }

private:
  void sort(int64_t chunk, const int64_t *keys);
  void search(int64_t bin);
  /// Calls `fn(code, position)` for the bin's keys in order, and keeps what it
  /// returns.
  template <typename Fn>
  void visit(int64_t bin, const Fn &fn);
  const uint16_t *getStarts(int64_t chunk) const {
    return starts.data() + chunk * (numBins + 1);
  }

  cpu::CPUDevice &device;
  int64_t count, range, numChunks, numBins = 1;
  bool isHashed;
  /// Within each chunk these are sorted by bin: a key's code, its place in the
  /// chunk, and its first position.
  Array<uint64_t> codes;
  Array<uint16_t> places;
  Array<uint32_t> found;
  /// [chunks, bins + 1].
  Array<uint16_t> starts;
};

} // namespace

Bins::Bins(cpu::CPUDevice &device, const Array<int64_t> &keys, int64_t range)
    : device(device), count(keys.size()), range(range),
      numChunks(cpu::divideCeil(count, kChunk)),
      isHashed(range > kMaxSlotsPerKey * count),
      codes(device.allocateArray<uint64_t>(count)),
      places(device.allocateArray<uint16_t>(count)),
      found(device.allocateArray<uint32_t>(count)) {
  while (numBins < kMaxBins && numBins * kKeysPerBin < count)
    numBins *= 2;
  starts = device.allocateArray<uint16_t>(numChunks * (numBins + 1));
  device.forEach(numChunks, kKeyCost * kChunk,
                 [&](int64_t chunk) { sort(chunk, keys.data()); });
  device.forEach(numBins, kKeyCost * count / numBins,
                 [&](int64_t bin) { search(bin); });
}

void Bins::sort(int64_t chunk, const int64_t *keys) {
  const int64_t begin = chunk * kChunk, size = std::min(kChunk, count - begin);
  const uint64_t mask = numBins - 1;
  auto getCode = [own = keys + begin, hashes = isHashed](int64_t i) {
    return hashes ? mixBits(own[i]) : uint64_t(own[i]);
  };
  uint64_t *sorted = &codes[begin];
  uint16_t *origins = &places[begin];
  std::array<uint32_t, kMaxBins + 1> bounds{};
  std::array<uint16_t, kChunk> ranks;
  for (int64_t i = 0; i < size; ++i) {
    // The stores below are too scattered for the processor to foresee.
    __builtin_prefetch(sorted + i);
    __builtin_prefetch(origins + i);
    ranks[i] = bounds[(getCode(i) & mask) + 1]++;
  }
  std::partial_sum(bounds.begin(), bounds.end(), bounds.begin());
  std::copy_n(bounds.begin(), numBins + 1, &starts[chunk * (numBins + 1)]);
  for (int64_t i = 0; i < size; ++i) {
    uint64_t code = getCode(i);
    uint32_t at = bounds[code & mask] + ranks[i];
    sorted[at] = code;
    origins[at] = uint16_t(i);
  }
}

template <typename Fn>
void Bins::visit(int64_t bin, const Fn &fn) {
  for (int64_t chunk = 0; chunk < numChunks; ++chunk) {
    const int64_t begin = chunk * kChunk;
    const uint64_t *own = &codes[begin];
    const uint16_t *origins = &places[begin], *bounds = getStarts(chunk) + bin;
    uint32_t *firsts = &found[begin];
    for (int64_t i = bounds[0], end = bounds[1]; i < end; ++i)
      firsts[i] = fn(own[i], uint32_t(begin + origins[i]));
  }
}

void Bins::search(int64_t bin) {
  if (!isHashed) {
    auto table = device.allocateArray<uint32_t>(range / numBins + 1);
    std::fill(table.begin(), table.end(), kEmpty);
    return visit(bin, [slots = table.data(), bits = __builtin_ctzll(numBins)](
                          uint64_t code, uint32_t position) {
      return slots[code >> bits] = std::min(slots[code >> bits], position);
    });
  }
  uint64_t size = 1;
  for (int64_t chunk = 0; chunk < numChunks; ++chunk)
    size += 2 * (getStarts(chunk)[bin + 1] - getStarts(chunk)[bin]);
  struct Slot {
    uint64_t code;
    uint32_t first;
  };
  auto table = device.allocateArray<Slot>(int64_t(size));
  std::fill(table.begin(), table.end(), Slot{0, kEmpty});
  visit(bin, [slots = table.data(), size](uint64_t code, uint32_t position) {
    uint64_t at = (code >> 32) * size >> 32;
    while ((slots[at].first != kEmpty) & (slots[at].code != code))
      at = at + 1 == size ? 0 : at + 1;
    slots[at] = {code, std::min(slots[at].first, position)};
    return slots[at].first;
  });
}

/// The builtin is a library call on x86-64's baseline.
static int64_t countBits(uint64_t bits) {
  bits -= bits >> 1 & 0x5555555555555555;
  bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
  bits = (bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F;
  return int64_t(bits * 0x0101010101010101 >> 56);
}

Numbering::Numbering(cpu::CPUDevice &device, const Array<int64_t> &keys,
                     int64_t numKnown, int64_t range)
    : device(device), firsts(device.allocateArray<uint32_t>(keys.size())),
      words(device.allocateArray<Word>(cpu::divideCeil(keys.size(), 64))) {
  const int64_t count = keys.size();
  const Bins bins(device, keys, range);
  auto mark = [&](int64_t chunk) {
    uint32_t *first = firsts.data();
    bins.getFirsts(chunk, first);
    int64_t end = std::min(count, (chunk + 1) * kChunk);
    for (int64_t begin = chunk * kChunk; begin < end; begin += 64) {
      uint64_t isNew = 0;
      for (int64_t i = std::min(end, begin + 64); i-- > begin;)
        isNew = isNew << 1 | (first[i] == i) | (i < numKnown);
      words[begin / 64] = {isNew, countBits(isNew)};
    }
  };
  device.forEach(cpu::divideCeil(count, kChunk), kKeyCost * kChunk, mark);
  int64_t total = 0;
  for (Word &word : words)
    total += std::exchange(word.before, total);

  distinct = device.allocateArray<int64_t>(total);
  device.forEach(words.size(), 64 * 4, [&](int64_t word) {
    int64_t *next = distinct.data() + words[word].before;
    const int64_t *own = keys.data() + word * 64;
    for (uint64_t bits = words[word].isNew; bits; bits &= bits - 1)
      *next++ = own[__builtin_ctzll(bits)];
  });
}

void Numbering::getNumbers(int64_t begin, int64_t count,
                           int64_t *numbers) const {
  device.parallelFor(count, kKeyCost * count, [&](int64_t from, int64_t to) {
    const uint32_t *first = firsts.data() + begin;
    const Word *all = words.data();
    for (int64_t i = from; i < to; ++i) {
      Word word = all[first[i] / 64];
      uint64_t earlier = (uint64_t(1) << first[i] % 64) - 1;
      numbers[i] = word.before + countBits(word.isNew & earlier);
    }
  });
}

} // namespace sgrad::runtime::sampling
