//===- Rulebook.cpp - The neighbours of a sparse convolution --------------===//
//
// Sites become 64-bit keys in row-major order, so a tap is a constant added to
// a sorted list. A submanifold search merges that list with the unshifted one;
// any other sorts the keys that its taps reach. Nothing is sized by the grid.
//
//===----------------------------------------------------------------------===//

#include "CPU/Device/Algorithms.h"
#include "CPU/Patterns/CPUPattern.h"
#include "CPURulebook.h"
#include "Checks.h"
#include "SparseGrad/Runtime/Kernels/SparseConv.h"

namespace sgrad::runtime::cpu {
namespace {

/// Along D, H and W.
using Triple = std::array<int64_t, 3>;

int64_t countTaps(const SiteWindow &window) {
  return window.size[0] * window.size[1] * window.size[2];
}

/// How far `tap` lies from the window's first.
Triple getReach(const SiteWindow &window, int64_t tap) {
  Triple reach;
  for (int dim = 2; dim >= 0; tap /= window.size[dim--])
    reach[dim] = tap % window.size[dim] * window.dilation[dim];
  return reach;
}

/// Numbers the cells of a grid [N, D, H, W] with margins.
class Keys {
public:
  Keys(const Shape &grid, const Triple &margins) : volume(grid[0]) {
    for (int dim = 0; dim < 3; ++dim)
      if (__builtin_add_overflow(grid[dim + 1], margins[dim], &extents[dim]) ||
          __builtin_mul_overflow(volume, extents[dim], &volume) ||
          volume > kMaxVolume)
        fail("the grid ", formatShape(grid), " is too large for a 64-bit key: ",
             "with its margins, it may have at most 2^62 cells");
  }

  int64_t get(int64_t sample, const Triple &cell) const {
    return ((sample * extents[0] + cell[0]) * extents[1] + cell[1]) *
               extents[2] +
           cell[2];
  }
  int getBits() const { return countBits(volume); }

private:
  /// Leaves room to add a tap's shift.
  static constexpr int64_t kMaxVolume = int64_t(1) << 62;

  int64_t volume;
  Triple extents{};
};

Triple getCell(const Levels &levels, int64_t site) {
  return {levels[1][site], levels[2][site], levels[3][site]};
}

/// How many keys `findCursors` compares at once; as many sentinels follow them.
constexpr int64_t kLookahead = 4;

/// Sets `cursors[j]` to the first site whose key is at least `keys[j] + shift`.
void findCursors(const int64_t *keys, int64_t count, int64_t shift,
                 int32_t *cursors) {
  // Counting, unlike a plain merge, leaves few branches to mispredict.
  for (int64_t i = 0, j = 0; j < count; ++j) {
    int64_t target = keys[j] + shift, passed;
    do {
      passed = 0;
      for (int64_t k = 0; k < kLookahead; ++k)
        passed += keys[i + k] < target;
      i += passed;
    } while (passed == kLookahead);
    cursors[j] = i;
  }
}

/// Lists the pairs of sites with `keys[from] == keys[to] + shift`, and returns
/// how many there are. It leaves the cursors for `shift + 1`.
int64_t matchCursors(const int64_t *keys, int64_t count, int64_t shift,
                     int32_t *cursors, int32_t *from, int32_t *to) {
  int64_t found = 0;
  for (int64_t j = 0; j < count; ++j) {
    int32_t i = cursors[j];
    bool matches = keys[i] == keys[j] + shift;
    from[found] = i;
    to[found] = j;
    found += matches;
    cursors[j] = i + matches;
  }
  return found;
}

Neighbours searchSubmanifold(CPUDevice &device, const Pattern &sites,
                             const SiteWindow &window) {
  const Levels &levels = getLevels(device, sites);
  const Shape &grid = sites.getShape();
  int64_t count = sites.getNumEntries(), numTaps = countTaps(window);
  // A margin keeps a shift from wrapping onto the next line's sites.
  Triple centre = getReach(window, numTaps / 2);
  Keys numbering(grid, centre);
  auto keys = tabulate<int64_t>(device, count + kLookahead, [&](int64_t i) {
    return i < count ? numbering.get(levels[0][i], getCell(levels, i))
                     : std::numeric_limits<int64_t>::max();
  });

  Neighbours neighbours;
  neighbours.taps.resize(numTaps);
  if (!count)
    return neighbours;
  neighbours.storage.resize(numTaps / 2 + 1);
  auto self = tabulate<int32_t>(device, count, [](int64_t i) { return i; });
  neighbours.storage.back() = self;
  neighbours.taps[numTaps / 2] = {self.data(), self.data(), count};

  // A line of adjacent taps shares one merge. The taps after the centre are the
  // reverses of those before it.
  int64_t line = window.dilation[2] == 1 ? window.size[2] : 1;
  auto searchLines = [&](int64_t begin, int64_t end) {
    auto scratch = device.allocateArray<int32_t>(3 * count);
    int32_t *cursors = scratch.data(), *from = cursors + count,
            *to = from + count;
    for (int64_t tap = begin * line; tap < std::min(end * line, numTaps / 2);
         ++tap) {
      int64_t shift =
          numbering.get(0, getReach(window, tap)) - numbering.get(0, centre);
      if (tap % line == 0)
        findCursors(keys.data(), count, shift, cursors);
      int64_t pairs =
          matchCursors(keys.data(), count, shift, cursors, from, to);
      auto rows = device.allocateArray<int32_t>(2 * pairs);
      std::copy_n(to, pairs, std::copy_n(from, pairs, rows.data()));
      neighbours.storage[tap] = rows;
      neighbours.taps[tap] = {rows.data(), rows.data() + pairs, pairs};
      neighbours.taps[numTaps - 1 - tap] = neighbours.taps[tap].reverse();
    }
  };
  device.parallelFor(divideCeil(numTaps / 2, line), 8.0 * numTaps * count,
                     searchLines);
  return neighbours;
}

/// The input sites, grouped by where they fall within a stride. Each tap reads
/// from one such group only.
class StridedSites {
public:
  StridedSites(CPUDevice &device, const Pattern &sites,
               const SiteWindow &window, const Shape &outputGrid)
      : window(window), levels(getLevels(device, sites)),
        outputGrid(outputGrid),
        phaseKeys({1, window.stride[0], window.stride[1], window.stride[2]},
                  {}),
        quotients(device.allocateArray<Triple>(sites.getNumEntries())) {
    phases = device.allocateArray<uint64_t>(quotients.size());
    order = device.allocateArray<int32_t>(quotients.size());
    device.forEach(quotients.size(), 32, [&](int64_t i) {
      Triple cell = getCell(levels, i);
      for (int dim = 0; dim < 3; ++dim)
        cell[dim] += window.padding[dim];
      phases[i] = divide(cell);
      quotients[i] = cell;
      order[i] = i;
    });
    sortByKey(device, phases, order, phaseKeys.getBits());
  }

  /// Calls `fn(input row, sample, output cell)` for each pair of `tap`.
  template <typename Fn>
  void visit(int64_t tap, const Fn &fn) const {
    Triple shift = getReach(window, tap);
    auto [begin, end] =
        std::equal_range(phases.begin(), phases.end(), divide(shift));
    for (; begin < end; ++begin) {
      int32_t input = order[begin - phases.begin()];
      Triple cell = quotients[input];
      bool inside = true;
      for (int dim = 0; dim < 3; ++dim) {
        cell[dim] -= shift[dim];
        inside &= uint64_t(cell[dim]) < uint64_t(outputGrid[dim + 1]);
      }
      if (inside)
        fn(input, levels[0][input], cell);
    }
  }

private:
  /// Divides `cell` by the stride, and returns the key of the remainder.
  uint64_t divide(Triple &cell) const {
    Triple remainder;
    for (int dim = 0; dim < 3; ++dim) {
      remainder[dim] = cell[dim] % window.stride[dim];
      cell[dim] /= window.stride[dim];
    }
    return phaseKeys.get(0, remainder);
  }

  const SiteWindow &window;
  const Levels &levels;
  const Shape &outputGrid;
  Keys phaseKeys;
  Array<Triple> quotients;
  Array<uint64_t> phases;
  Array<int32_t> order;
};

/// The input sites of a generative window, all of which each tap reads.
class SpreadSites {
public:
  SpreadSites(CPUDevice &device, const Pattern &sites, const SiteWindow &window,
              const Shape &outputGrid)
      : window(window), levels(getLevels(device, sites)),
        outputGrid(outputGrid), count(sites.getNumEntries()) {}

  /// As `StridedSites::visit`.
  template <typename Fn>
  void visit(int64_t tap, const Fn &fn) const {
    Triple shift = getReach(window, tap);
    for (int32_t input = 0; input < count; ++input) {
      Triple cell = getCell(levels, input);
      bool inside = true;
      for (int dim = 0; dim < 3; ++dim) {
        cell[dim] =
            cell[dim] * window.stride[dim] - window.padding[dim] + shift[dim];
        inside &= uint64_t(cell[dim]) < uint64_t(outputGrid[dim + 1]);
      }
      if (inside)
        fn(input, levels[0][input], cell);
    }
  }

private:
  const SiteWindow &window;
  const Levels &levels;
  const Shape &outputGrid;
  int64_t count;
};

/// Makes new sites, which `Sites` finds for each tap.
template <typename Sites>
Neighbours searchRegular(CPUDevice &device, const Pattern &sites,
                         const SiteWindow &window) {
  // Refuses an input grid so large that the sizes below could overflow.
  Keys(sites.getShape(), window.padding);
  Shape grid = getOutputGrid(sites.getShape(), window);
  Keys numbering(grid, {});
  Sites strided(device, sites, window, grid);

  int64_t numTaps = countTaps(window);
  double cost = 16.0 * sites.getNumEntries();
  for (int64_t stride : window.stride)
    cost /= window.generative ? 1 : stride;
  std::vector<int64_t> starts(numTaps + 1);
  device.forEach(numTaps, cost, [&](int64_t tap) {
    int64_t count = 0;
    strided.visit(tap, [&](int32_t, int64_t, const Triple &) { ++count; });
    starts[tap + 1] = count;
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  int64_t count = starts.back();
  if (count > kMaxEntries)
    fail("a rulebook that makes new sites holds at most ", kMaxEntries,
         " pairs, but this has ", count);

  Neighbours neighbours;
  auto inputs = device.allocateArray<int32_t>(count);
  auto outputs = device.allocateArray<int32_t>(count);
  auto keys = device.allocateArray<uint64_t>(count);
  neighbours.storage = {inputs, outputs};
  neighbours.taps.resize(numTaps);
  device.forEach(numTaps, cost, [&](int64_t tap) {
    int64_t pair = starts[tap];
    neighbours.taps[tap] = {inputs.data() + pair, outputs.data() + pair,
                            starts[tap + 1] - pair};
    strided.visit(tap, [&](int32_t input, int64_t sample, const Triple &cell) {
      inputs[pair] = input;
      keys[pair++] = numbering.get(sample, cell);
    });
  });

  auto pairs = tabulate<int32_t>(device, count, [](int64_t i) { return i; });
  sortByKey(device, keys, pairs, numbering.getBits());
  int64_t numSites = 0;
  for (int64_t i = 0; i < count; ++i) {
    uint64_t key = keys[i];
    numSites += !i || key != keys[numSites - 1];
    keys[numSites - 1] = key;
    outputs[pairs[i]] = numSites - 1;
  }
  auto cells =
      tabulate<int64_t>(device, numSites, [&](int64_t i) { return keys[i]; });
  neighbours.output =
      makeRef<CPUPattern>(grid, numSites, unravel(device, cells, grid));
  return neighbours;
}

} // namespace

std::vector<TapPairs> getTaps(const Rulebook &rulebook, bool reversed) {
  if (rulebook.input->getDeviceKind() != DeviceKind::CPU)
    fail("a rulebook is on a GPU, but is used on the CPU");
  std::vector<TapPairs> taps = static_cast<const CPURulebook &>(rulebook).taps;
  if (reversed)
    for (TapPairs &tap : taps)
      tap = tap.reverse();
  return taps;
}

int64_t countPairs(const std::vector<TapPairs> &taps) {
  int64_t count = 0;
  for (const TapPairs &tap : taps)
    count += tap.count;
  return count;
}

static Ref<const Rulebook> findRulebook(CPUDevice &device, const Pattern &sites,
                                        const SiteWindow &window) {
  const auto &neighbours = sites.memoize<Neighbours>(getMemoKey(window), [&] {
    checkWindow(window);
    auto search = window.submanifold  ? searchSubmanifold
                  : window.generative ? searchRegular<SpreadSites>
                                      : searchRegular<StridedSites>;
    return search(device, sites, window);
  });
  return makeRef<CPURulebook>(window, sites, neighbours);
}

static Ref<const Rulebook> getRulebook(CPUDevice &device,
                                       const RulebookArgs &args) {
  return findRulebook(device, args.sites, getSiteWindow(args));
}

static Ref<const Rulebook>
getGenerativeRulebook(CPUDevice &device, const GenerativeRulebookArgs &args) {
  return findRulebook(device, args.sites, getGenerativeWindow(args));
}

static Buffer getPairs(CPUDevice &device, const PairsArgs &args) {
  std::vector<TapPairs> taps = getTaps(args.rulebook, /*reversed=*/false);
  int64_t count = countPairs(taps);
  Buffer result = device.allocate(SGRAD_I64, {3, count});
  auto *next = result.getData<int64_t>();
  for (size_t tap = 0; tap < taps.size(); next += taps[tap++].count) {
    std::fill_n(next, taps[tap].count, tap);
    std::copy_n(taps[tap].from, taps[tap].count, next + count);
    std::copy_n(taps[tap].to, taps[tap].count, next + 2 * count);
  }
  return result;
}

static const RegisterKernels<getRulebook, getGenerativeRulebook, getPairs>
    registration;

} // namespace sgrad::runtime::cpu
