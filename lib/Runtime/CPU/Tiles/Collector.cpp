//===- Collector.cpp - Makes one result of the tiles' values --------------===//

#include "Collector.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Tiles/Collector.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {
namespace {

using Kind = ScatterArgs::Kind;

template <typename T>
T getNeutral(Kind kind) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  return kind == Kind::Sum ? 0 : kind == Kind::Max ? -kInfinity : kInfinity;
}

template <typename Total, typename T>
HWY_INLINE void combine(Kind kind, Total *__restrict totals,
                        const T *__restrict terms, int64_t count) {
  if (kind == Kind::Sum)
    for (int64_t i = 0; i < count; ++i)
      totals[i] += terms[i];
  else if (kind == Kind::Max)
    for (int64_t i = 0; i < count; ++i)
      totals[i] =
          (terms[i] > totals[i]) | std::isnan(terms[i]) ? terms[i] : totals[i];
  else
    for (int64_t i = 0; i < count; ++i)
      totals[i] =
          (terms[i] < totals[i]) | std::isnan(terms[i]) ? terms[i] : totals[i];
}

class Rows : public Collector {
public:
  explicit Rows(const Buffer &result) : result(result) {}

  void *getDestination(const TilePlace &place) const override {
    int64_t bytes = result.getBytes();
    return bytes
               ? result.getData<char>() + bytes / result.getSize(0) * place.row
               : nullptr;
  }

private:
  const Buffer &result;
};

/// Combines the tiles of each task, and then the tasks in their order, in f64.
template <typename T>
class Total : public Collector {
public:
  Total(CPUDevice &device, const TileResult &result, int64_t waveTasks)
      : device(device), result(result.buffer), kind(*result.combiner),
        size(result.buffer.getNumElements()),
        partials(device.allocateArray<T>(checkedProduct(waveTasks, size))),
        totals(device.allocateArray<double>(size)) {}

  void *getDestination(const TilePlace &place) const override {
    return place.startsTask ? partials.data() + place.task * size : nullptr;
  }

  void take(const TilePlace &place, const Buffer &value) override {
    if (place.startsTask)
      return Collector::take(place, value);
    combine(kind, partials.data() + place.task * size, value.getData<T>(),
            size);
  }

  void endWave(int64_t row, int64_t, int64_t numTasks) override {
    device.forEach(divideCeil(size, kStrip), kStrip * numTasks,
                   [&](int64_t i) { addStrip(i * kStrip, !row, numTasks); });
  }

  void finish() override {
    std::copy(totals.begin(), totals.end(), result.getData<T>());
  }

private:
  static constexpr int64_t kStrip = 1024;

  void addStrip(int64_t begin, bool isFirstWave, int64_t numTasks) {
    int64_t count = std::min(kStrip, size - begin);
    if (isFirstWave)
      std::fill_n(&totals[begin], count, getNeutral<double>(kind));
    for (int64_t task = 0; task < numTasks; ++task)
      combine(kind, &totals[begin], &partials[task * size + begin], count);
  }

  CPUDevice &device;
  const Buffer &result;
  const Kind kind;
  const int64_t size;
  const Array<T> partials;
  const Array<double> totals;
};

/// Holds a wave's rows. Each node then belongs to one thread, which applies
/// that node's rows in their listed order, so no sort is needed.
template <typename T, typename Index>
class Scatter : public Collector {
public:
  Scatter(CPUDevice &device, const TileResult &result, int64_t waveRows)
      : device(device), kind(*result.combiner),
        indices(result.indices.getData<Index>()),
        totals(result.buffer.getData<T>()), numNodes(result.buffer.getSize(0)),
        width(result.buffer.getNumElements(1, result.buffer.getRank())),
        rows(device.allocateArray<T>(checkedProduct(waveRows, width))) {
    device.parallelFor(
        numNodes * width, numNodes * width, [&](int64_t begin, int64_t end) {
          std::fill(totals + begin, totals + end, getNeutral<T>(kind));
        });
    if (kind == Kind::Sum && std::is_same_v<T, float>)
      findHubs(result.indices.getNumElements());
  }

  void *getDestination(const TilePlace &place) const override {
    return rows.data() + (place.row - place.waveRow) * width;
  }

  void endWave(int64_t row, int64_t numRows, int64_t) override {
    // Each owner reads all the indices.
    constexpr int kMaxOwners = 16;
    int owners = std::min(device.getNumThreads(), kMaxOwners);
    device.forEach(owners, double(numRows) * width / owners,
                   [&](int64_t owner) {
                     for (int64_t begin = 0; begin < numRows; begin += kBatch)
                       apply(indices + row + begin, rows.data() + begin * width,
                             std::min(kBatch, numRows - begin), owner, owners);
                   });
  }

  void finish() override {
    for (size_t hub = 0; hub < hubs.size(); ++hub)
      std::copy_n(hubSums.data() + hub * width, width,
                  totals + hubs[hub] * width);
  }

private:
  static constexpr int64_t kBatch = 1024;

  /// A node with more edges than f32 sums accurately gets a row of f64.
  void findHubs(int64_t numEdges) {
    constexpr int kMaxTerms = 256;
    if (numEdges <= kMaxTerms)
      return;
    hubNumbers = Array<int32_t>(device.allocateZeros(SGRAD_I32, {numNodes}));
    for (int64_t edge = 0; edge < numEdges; ++edge) {
      if (uint64_t(indices[edge]) >= uint64_t(numNodes))
        continue;
      // Until a node is a hub, this counts its edges downwards.
      int32_t &number = hubNumbers[indices[edge]];
      number -= number <= 0;
      if (number < -kMaxTerms) {
        hubs.push_back(indices[edge]);
        number = int32_t(hubs.size());
      }
    }
    hubSums = Array<double>(
        device.allocateZeros(SGRAD_F64, {int64_t(hubs.size()), width}));
  }

  void apply(const Index *nodes, const T *terms, int64_t count, int64_t owner,
             int owners) {
    constexpr int64_t kAhead = 6, kLine = 64 / sizeof(T), kPrefetchedLines = 4;
    int32_t owned[kBatch];
    int64_t numOwned = 0;
    for (int32_t i = 0; i < count; ++i) {
      // Neighbours may share a cache line, and a sorted list has few of them.
      uint64_t hash = uint32_t(nodes[i] / 4) * 0x9E3779B9U;
      owned[numOwned] = i;
      numOwned += (int64_t(hash * owners >> 32) == owner) &
                  (uint64_t(nodes[i]) < uint64_t(numNodes));
    }
    for (int64_t i = 0; i < numOwned; ++i) {
      int64_t later = nodes[owned[std::min(i + kAhead, numOwned - 1)]];
      for (int64_t j = 0; j < std::min(width, kPrefetchedLines * kLine);
           j += kLine)
        __builtin_prefetch(totals + later * width + j);
      int64_t node = nodes[owned[i]];
      const T *term = terms + owned[i] * width;
      if (!hubs.empty() && hubNumbers[node] > 0)
        combine(Kind::Sum, hubSums.data() + (hubNumbers[node] - 1) * width,
                term, width);
      else
        combine(kind, totals + node * width, term, width);
    }
  }

  CPUDevice &device;
  const Kind kind;
  const Index *const indices;
  T *const totals;
  const int64_t numNodes, width;
  const Array<T> rows;
  std::vector<int64_t> hubs;
  /// For a hub, 1 more than its place in `hubs`.
  Array<int32_t> hubNumbers;
  Array<double> hubSums;
};

Collector *makeCollector(CPUDevice &device, const TileResult &result,
                         int64_t waveTasks, int64_t waveRows) {
  if (!result.combiner)
    return new Rows(result.buffer);
  return dispatchFloat(result.buffer.getElement(), [&](auto zero) {
    using T = decltype(zero);
    if (!result.indices)
      return static_cast<Collector *>(new Total<T>(device, result, waveTasks));
    return dispatchIndex(
        result.indices.getElement(), [&](auto index) -> Collector * {
          return new Scatter<T, decltype(index)>(device, result, waveRows);
        });
  });
}

} // namespace
} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(makeCollector);

std::unique_ptr<Collector> Collector::create(CPUDevice &device,
                                             const TileResult &result,
                                             int64_t waveTasks,
                                             int64_t waveRows) {
  return std::unique_ptr<Collector>(
      HWY_DYNAMIC_DISPATCH(makeCollector)(device, result, waveTasks, waveRows));
}

void Collector::take(const TilePlace &place, const Buffer &value) {
  void *to = getDestination(place);
  if (to && to != value.getData() && value.getBytes())
    std::memcpy(to, value.getData(), value.getBytes());
}

} // namespace sgrad::runtime::cpu
#endif
