//===- Numbering.cpp - Numbers keys by their first appearance -------------===//
//
// Threads share a table, in which each key's slot ends up with the least
// position that holds the key. A minimum does not depend on who came first. A
// key's number is then the count of first positions before its own, which a
// bitmap gives from the cache.
//
//===----------------------------------------------------------------------===//

#include "Numbering.h"

#include "Adjacency.h"

#include <algorithm>
#include <utility>

namespace sgrad::runtime::sampling {

using cpu::Array;

static constexpr uint32_t kEmpty = ~uint32_t(0);
/// How many keys ahead a slot is fetched.
static constexpr int64_t kAhead = 32;
/// Clearing this many slots costs less than hashing one key.
static constexpr int64_t kMaxSlotsPerKey = 16;

/// The builtin is a library call on x86-64's baseline.
static int64_t countBits(uint64_t bits) {
  bits -= bits >> 1 & 0x5555555555555555;
  bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
  bits = (bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F;
  return int64_t(bits * 0x0101010101010101 >> 56);
}

/// Leaves each position's slot in `firsts`.
template <bool kIsHashed>
void Numbering::claimSlots(const Array<int64_t> &keyArray,
                           const Array<uint32_t> &table) {
  auto claim = [&](int64_t begin, int64_t end) {
    const int64_t *keys = keyArray.data();
    uint32_t *slots = table.data(), *homes = firsts.data();
    const uint64_t size = table.size();
    auto getHome = [&](uint64_t key) -> uint64_t {
      if (!kIsHashed)
        return key;
      key *= 0x9E3779B97F4A7C15;
      return ((key ^ key >> 32) * 0xBF58476D1CE4E5B9 >> 32) * size >> 32;
    };
    for (int64_t i = begin; i < end; ++i) {
      __builtin_prefetch(slots + getHome(keys[std::min(i + kAhead, end - 1)]),
                         /*rw=*/1);
      uint64_t slot = getHome(keys[i]);
      uint32_t holder = __atomic_load_n(slots + slot, __ATOMIC_RELAXED);
      while (true) {
        if (kIsHashed && holder != kEmpty && keys[holder] != keys[i]) {
          slot = slot + 1 == size ? 0 : slot + 1;
          holder = __atomic_load_n(slots + slot, __ATOMIC_RELAXED);
        } else if (__atomic_compare_exchange_n(
                       slots + slot, &holder, std::min(holder, uint32_t(i)),
                       /*weak=*/true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
          break;
        }
      }
      homes[i] = uint32_t(slot);
    }
  };
  device.parallelFor(keyArray.size(), keyArray.size() * kMissCost, claim);
}

Numbering::Numbering(cpu::CPUDevice &device, const Array<int64_t> &keys,
                     int64_t numKnown, int64_t range)
    : device(device), firsts(device.allocateArray<uint32_t>(keys.size())),
      words(device.allocateArray<Word>(cpu::divideCeil(keys.size(), 64))) {
  const int64_t count = keys.size();
  bool isHashed = range > std::min<int64_t>(kMaxSlotsPerKey * count, kEmpty);
  auto table = device.allocateArray<uint32_t>(
      isHashed ? std::min<int64_t>(4 * count, kEmpty) : range);
  device.parallelFor(table.size(), table.size() / 2.0,
                     [&](int64_t begin, int64_t end) {
                       std::fill(&table[begin], table.data() + end, kEmpty);
                     });
  isHashed ? claimSlots<true>(keys, table) : claimSlots<false>(keys, table);

  device.forEach(words.size(), 64 * kMissCost / 4, [&](int64_t word) {
    const uint32_t *slots = table.data();
    uint32_t *first = firsts.data();
    uint64_t isNew = 0;
    for (int64_t i = std::min(count, word * 64 + 64); i-- > word * 64;) {
      first[i] = slots[first[i]];
      isNew = isNew << 1 | (first[i] == i) | (i < numKnown);
    }
    words[word] = {isNew, countBits(isNew)};
  });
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
  device.parallelFor(count, 8.0 * count, [&](int64_t from, int64_t to) {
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
