//===- BoxTree.cuh - Bounding boxes, 32 to a node ---------------*- C++ -*-===//
//
// Points are sorted by example, and then along a Z-order curve through their
// first three dimensions. They are level 0. Each node of a higher level is the
// box around 32 neighbours of the level below, which a warp tests at once.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_POINTS_BOXTREE_CUH
#define SPARSEGRAD_RUNTIME_CUDA_POINTS_BOXTREE_CUH

#include "CUDA/Device/Compaction.cuh"
#include "Candidates.cuh"

namespace sgrad::runtime::cuda {

/// A view of one level. Its coordinates are [dims, count].
template <typename T>
struct BoxLevel {
  /// The nearest that anything in `node` can be to `point`.
  __device__ Candidate<T> findBest(int64_t node, const T *point,
                                   int64_t dims) const {
    T sum = 0;
    for (int64_t dim = 0, i = node; dim < dims; ++dim, i += count)
      sum +=
          square(point[dim] -
                 (low == high ? low[i]
                              : least(greatest(point[dim], low[i]), high[i])));
    return makeCandidate(sum, lowestIndex[node]);
  }

  T *low, *high;
  int32_t *lowestIndex;
  int64_t count;
};

constexpr int kLevelBits = 5, kMaxLevels = 8;

/// The last level has one node.
template <typename T>
struct BoxLevels {
  BoxLevel<T> at[kMaxLevels];
  int count;
};

template <typename T>
struct BoxTree {
  BoxLevels<T> levels;
  std::vector<Buffer> storage;
};

/// Without an `order`, the points stay in their own.
template <typename T>
BoxTree<T> buildLevels(Stream &stream, const Buffer &x, const int32_t *order) {
  BoxTree<T> tree{};
  int64_t dims = x.getSize(1);
  auto addLevel = [&](int64_t count, int64_t sides) {
    Array<T> boxes = stream.allocate<T>({sides, dims, count});
    Array<int32_t> indices = stream.allocate<int32_t>({count});
    tree.storage.insert(tree.storage.end(), {boxes, indices});
    return tree.levels.at[tree.levels.count++] = {
               boxes.get(), boxes.get() + (sides - 1) * dims * count,
               indices.get(), count};
  };
  const T *rows = x.getData<T>();
  BoxLevel<T> below = addLevel(x.getSize(0), 1);
  forEach(stream, below.count, [=] __device__(int64_t slot) {
    int32_t row = below.lowestIndex[slot] = order ? order[slot] : int32_t(slot);
    for (int64_t dim = 0; dim < dims; ++dim)
      below.low[dim * below.count + slot] = rows[row * dims + dim];
  });
  do {
    BoxLevel<T> level = addLevel(divideUp(below.count, kWarpSize), 2);
    // One more thread for each node finds its lowest index.
    forEach(stream, (dims + 1) * level.count, [=] __device__(int64_t i) {
      int64_t dim = i / level.count, node = i % level.count;
      int64_t end = least((node + 1) * kWarpSize, below.count);
      T low = INFINITY, high = -INFINITY;
      int32_t index = INT32_MAX;
      for (int64_t child = node * kWarpSize; child < end; ++child) {
        index = least(index, below.lowestIndex[child]);
        if (dim < dims) {
          low = least(low, below.low[dim * below.count + child]);
          high = greatest(high, below.high[dim * below.count + child]);
        }
      }
      if (dim < dims) {
        level.low[i] = low;
        level.high[i] = high;
      } else {
        level.lowestIndex[node] = index;
      }
    });
    below = level;
  } while (below.count > 1);
  return tree;
}

/// `x` must have a point.
template <typename T>
BoxTree<T> buildBoxTree(Stream &stream, const Buffer &x, const Buffer &batch) {
  constexpr int kAxisBits = 21;
  int64_t count = x.getSize(0), dims = x.getSize(1);
  int axes = int(least<int64_t>(dims, 3));
  BoxTree<T> unsorted = buildLevels<T>(stream, x, nullptr);
  BoxLevel<T> root = unsorted.levels.at[unsorted.levels.count - 1];
  const T *rows = x.getData<T>();
  Sorted alongCurve =
      sortBy(stream, count, 3 * kAxisBits, [=] __device__(int64_t i) {
        double side = 0;
        for (int axis = 0; axis < axes; ++axis)
          side = fmax(side, double(root.high[axis]) - root.low[axis]);
        uint64_t key = 0;
        for (int axis = 0; axis < axes; ++axis) {
          double place =
              (double(rows[i * dims + axis]) - root.low[axis]) / side;
          // This also turns a NaN into a number.
          auto cell =
              uint64_t(fmin(fmax(place, 0.0), 1.0) * ((1 << kAxisBits) - 1));
          for (int bit = 0; bit < kAxisBits; ++bit)
            key |= (cell >> bit & 1) << (3 * bit + axis);
        }
        return key;
      });
  // An example's first row stands for its number, in fewer bits.
  const int64_t *numbers = batch.getData<int64_t>();
  const int32_t *curve = alongCurve.order.get();
  Sorted byExample =
      sortBy(stream, count, countBits(count), [=] __device__(int64_t i) {
        return partitionPoint(0, curve[i], [&](int64_t row) {
          return numbers[row] < numbers[curve[i]];
        });
      });
  int32_t *order = byExample.order.get();
  forEach(stream, count,
          [=] __device__(int64_t i) { order[i] = curve[order[i]]; });
  return buildLevels<T>(stream, x, order);
}

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_POINTS_BOXTREE_CUH
