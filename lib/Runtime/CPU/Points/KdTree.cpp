//===- KdTree.cpp - A k-d tree for each example ---------------------------===//

#include "KdTree.h"
#include "CPU/Device/Algorithms.h"
#include "SparseGrad/Runtime/Half.h"

namespace sgrad::runtime::cpu {

template <typename T>
KdTree<T>::KdTree(CPUDevice &device, const Buffer &x, const Buffer &batch)
    // In many dimensions a box seldom excludes anything, so there are few.
    : dims(x.getSize(1)), leafSize(dims <= 8 ? 16 : 128) {
  int64_t count = x.getSize(0);
  checkNumPoints(count);
  const auto *numbers = batch.getData<int64_t>();
  int32_t numNodes = 0;
  for (int32_t begin = 0, end = 0; begin < count; begin = end) {
    end = int32_t(
        std::upper_bound(numbers + begin, numbers + count, numbers[begin]) -
        numbers);
    examples.push_back({numbers[begin], begin, end, numNodes});
    numNodes += int32_t(2 * divideCeil(end - begin, leafSize) - 1);
  }
  nodes = device.allocateArray<Node>(numNodes);
  boxes = device.allocateArray<T>(2 * dims * numNodes);
  order = tabulate<int32_t>(device, count, [](int64_t i) { return i; });

  const T *rows = x.getData<T>();
  auto keys = device.allocateArray<uint64_t>(count);
  std::vector<int32_t> level, next;
  for (const Example &example : examples) {
    nodes[example.root] = {example.begin, example.end, 0, 0};
    level.push_back(example.root);
  }
  for (; !level.empty(); level.swap(next)) {
    auto size = int64_t(level.size());
    device.forEach(size, 10.0 * count / size,
                   [&](int64_t i) { split(level[i], rows, keys.data()); });
    next.clear();
    for (int32_t node : level)
      if (!nodes[node].isLeaf())
        next.insert(next.end(), {node + 1, nodes[node].right});
  }

  points = device.allocateArray<T>(count * dims);
  device.forEach(count, dims, [&](int64_t slot) {
    std::copy_n(rows + order[slot] * dims, dims, points.data() + slot * dims);
  });
  // A node's children come after it.
  for (int32_t node = numNodes; node-- > 0;)
    findBox(node);
}

/// Puts the least of `keys` before `middle`. Unlike `std::nth_element`, most of
/// its work has no branch that depends on the data.
static void partitionAt(uint64_t *begin, uint64_t *middle, uint64_t *end) {
  for (int rounds = 32; rounds > 0; --rounds) {
    if (middle == begin || middle == end)
      return;
    uint64_t first = *begin, second = begin[(end - begin) / 2];
    uint64_t pivot = std::max(std::min(first, second),
                              std::min(std::max(first, second), end[-1]));
    // Both parts must have a key, and the pivot may be the greater of two.
    pivot += end - begin > 2;
    uint64_t *border = begin;
    for (uint64_t *key = begin; key < end; ++key) {
      uint64_t own = std::exchange(*key, *border);
      *border = own;
      border += own < pivot;
    }
    (border <= middle ? begin : end) = border;
  }
  std::nth_element(begin, middle, end);
}

/// Bits that are in the order of the numbers.
static uint32_t getOrderedBits(float number) {
  auto bits = detail::castBits<uint32_t>(number);
  return bits ^ (uint32_t(int32_t(bits) >> 31) | 1U << 31);
}

/// Gives the node's children their slots. Any split gives right answers, so a
/// few points choose the dimension, and it is compared in f32.
template <typename T>
void KdTree<T>::split(int32_t node, const T *rows, uint64_t *keys) {
  constexpr int32_t kSamples = 16;
  const int32_t begin = nodes[node].begin, end = nodes[node].end;
  if (end - begin <= leafSize)
    return;
  int64_t widest = 0;
  T width = -1, origin = 0;
  for (int64_t dim = 0; dim < dims; ++dim) {
    T low = INFINITY, high = -INFINITY;
    for (int64_t i = 0; i < kSamples; ++i) {
      T own =
          rows[order[begin + (end - begin - 1) * i / (kSamples - 1)] * dims +
               dim];
      low = std::min(low, own);
      high = std::max(high, own);
    }
    if (high - low > width)
      std::tie(widest, width, origin) = std::tuple(dim, high - low, low);
  }

  // Only an example's last leaf is not full.
  auto leaves = int32_t(divideCeil(divideCeil(end - begin, leafSize), 2));
  int32_t middle = begin + leaves * leafSize;
  for (int32_t slot = begin; slot < end; ++slot) {
    T own = dims ? rows[order[slot] * dims + widest] - origin : 0;
    keys[slot] = uint64_t(getOrderedBits(float(own))) << 32 | order[slot];
  }
  partitionAt(keys + begin, keys + middle, keys + end);
  for (int32_t slot = begin; slot < end; ++slot)
    order[slot] = int32_t(keys[slot]);
  nodes[node].right = node + 2 * leaves;
  nodes[node + 1] = {begin, middle, 0, 0};
  nodes[nodes[node].right] = {middle, end, 0, 0};
}

/// And the lowest index.
template <typename T>
void KdTree<T>::findBox(int32_t node) {
  Node &own = nodes[node];
  T *low = getBox(node), *high = low + dims;
  std::fill_n(low, dims, INFINITY);
  std::fill_n(high, dims, -INFINITY);
  own.lowestIndex = INT32_MAX;
  auto include = [&](const T *least, const T *greatest, int32_t index) {
    own.lowestIndex = std::min(own.lowestIndex, index);
    for (int64_t dim = 0; dim < dims; ++dim) {
      low[dim] = std::min(low[dim], least[dim]);
      high[dim] = std::max(high[dim], greatest[dim]);
    }
  };
  if (own.isLeaf())
    for (int32_t slot = own.begin; slot < own.end; ++slot)
      include(getPoint(slot), getPoint(slot), order[slot]);
  else
    for (int32_t child : {node + 1, own.right})
      include(getBox(child), getBox(child) + dims, nodes[child].lowestIndex);
}

template <typename T>
const typename KdTree<T>::Example *
KdTree<T>::findExample(int64_t number) const {
  auto found = std::partition_point(
      examples.begin(), examples.end(),
      [&](const Example &example) { return example.number < number; });
  return found != examples.end() && found->number == number ? &*found : nullptr;
}

template class KdTree<float>;
template class KdTree<double>;

} // namespace sgrad::runtime::cpu
