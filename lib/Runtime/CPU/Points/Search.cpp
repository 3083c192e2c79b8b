//===- Search.cpp - Nearest neighbours ------------------------------------===//

#include "CPU/Device/Algorithms.h"
#include "KdTree.h"

#include <optional>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Points/Search.cpp"
#include <hwy/foreach_target.h>

#include "Search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

template <typename T>
class Searcher {
public:
  Searcher(CPUDevice &device, const SearchArgs &args);

  /// For a range of the groups.
  void findNeighbours(int64_t begin, int64_t end);
  Buffer writeEdges();
  int64_t getNumGroups() const { return int64_t(groups.size()); }

private:
  /// Neighbouring slots of the queries' tree, and what they have found.
  struct Group {
    const typename KdTree<T>::Example *example;
    int64_t first, count;
    std::vector<int32_t> found;
  };

  void checkRoom(int64_t numEdges) const;

  CPUDevice &device;
  const SearchArgs &args;
  KdTree<T> tree;
  std::optional<KdTree<T>> queries;
  std::vector<Group> groups;
  /// Of each slot of the queries.
  Array<int64_t> counts;
  std::atomic<int64_t> total{0};
};

template <typename T>
Searcher<T>::Searcher(CPUDevice &device, const SearchArgs &args)
    : device(device), args(args), tree(device, args.x, args.xBatch),
      counts(device.allocateZeros(SGRAD_I64, {args.y.getSize(0)})) {
  auto areSame = [&](const Buffer &lhs, const Buffer &rhs) {
    return lhs.getShape() == rhs.getShape() &&
           haveSameBytes(device, lhs.getData(), rhs.getData(), lhs.getBytes());
  };
  if (areSame(args.x, args.y) && areSame(args.xBatch, args.yBatch))
    queries.emplace(tree);
  else
    queries.emplace(device, args.y, args.yBatch);

  constexpr int64_t kCount = QueryLanes<T, 0>::kCount;
  int64_t least = 0;
  for (const auto &own : queries->examples) {
    const auto *example = tree.findExample(own.number);
    if (!example || args.limit == 0)
      continue;
    for (int64_t first = own.begin; first < own.end; first += kCount)
      groups.push_back({example, first, std::min(kCount, own.end - first), {}});
    if (std::isinf(args.radius))
      least += (own.end - own.begin) *
               std::min<int64_t>(args.limit, example->end - example->begin - 1);
  }
  checkRoom(least);
}

/// Fails as soon as the result is known not to fit.
template <typename T>
void Searcher<T>::checkRoom(int64_t numEdges) const {
  if (numEdges > device.getMemoryLimit() / int64_t(2 * sizeof(int64_t)))
    fail("out of memory: the search finds ", numEdges,
         " pairs or more, which do not fit the limit of ",
         device.getMemoryLimit(), " bytes");
}

template <typename T>
void Searcher<T>::findNeighbours(int64_t begin, int64_t end) {
  auto searchIn = [&](auto lanes) {
    for (int64_t i = begin; i < end; ++i) {
      auto &[example, first, count, found] = groups[i];
      lanes.search(*example, *queries, first, count, found, &counts[first]);
      checkRoom(total += int64_t(found.size()));
    }
  };
  if (tree.dims == 3)
    searchIn(QueryLanes<T, 3>(tree, args));
  else
    searchIn(QueryLanes<T, 0>(tree, args));
}

template <typename T>
Buffer Searcher<T>::writeEdges() {
  const Array<int32_t> &rows = queries->order;
  auto starts = device.allocateArray<int64_t>(counts.size());
  for (int64_t slot = 0; slot < counts.size(); ++slot)
    starts[rows[slot]] = counts[slot];
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), int64_t(0));
  const int64_t numEdges = total;
  Buffer result = device.allocate(SGRAD_I64, {2, numEdges});
  auto *edges = result.getData<int64_t>();
  double cost = 2.0 * numEdges / (getNumGroups() + 1.0);
  device.forEach(getNumGroups(), cost, [&](int64_t i) {
    const Group &group = groups[i];
    const int32_t *found = group.found.data();
    for (int64_t slot = group.first; slot < group.first + group.count; ++slot) {
      int64_t *to = edges + starts[rows[slot]];
      std::fill_n(to, counts[slot], rows[slot]);
      std::copy_n(found, counts[slot], to + numEdges);
      found += counts[slot];
    }
  });
  return result;
}

static Buffer searchInLanes(CPUDevice &device, const SearchArgs &args) {
  return dispatchFloat(args.x.getElement(), [&](auto zero) {
    Searcher<decltype(zero)> searcher(device, args);
    // A group of queries meets a few hundred points.
    double work = 2000.0 * (args.x.getSize(1) + 8) * searcher.getNumGroups();
    device.parallelFor(searcher.getNumGroups(), work,
                       [&](int64_t begin, int64_t end) {
                         searcher.findNeighbours(begin, end);
                       });
    return searcher.writeEdges();
  });
}

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(searchInLanes);

static Buffer search(CPUDevice &device, const SearchArgs &args) {
  return HWY_DYNAMIC_DISPATCH(searchInLanes)(device, args);
}

static const RegisterKernels<search> registration;

} // namespace sgrad::runtime::cpu
#endif
