//===- Search.cu - Nearest neighbours -------------------------------------===//
//
// A warp takes one query through a tree of boxes, into the nearest box first.
// One pass counts the neighbours, and a second lists them. Where only the
// nearest count, the warp keeps them in order in the result.
//
//===----------------------------------------------------------------------===//

#include "BoxTree.cuh"
#include "CUDA/Device/CudaDevice.h"
#include "Options.h"

namespace sgrad::runtime::cuda {
namespace {

template <typename T>
struct Search {
  BoxLevels<T> levels;
  const T *y;
  const int64_t *xBatch, *yBatch;
  int64_t numQueries, dims, limit;
  Candidate<T> bound;
  bool byDistance, skipsSelf;
  /// Each query's number of neighbours, and after a scan its first edge.
  int64_t *offsets;
  /// Null in the first pass.
  int64_t *queries, *neighbours;
  T *distances;
};

template <typename T>
class Query {
public:
  __device__ Query(const Search<T> &search, int64_t row)
      : s(search), row(row), lane(int(threadIdx.x) % kWarpSize),
        worst(search.bound) {
    int64_t count = s.levels.at[0].count, number = s.yBatch[row];
    begin = partitionPoint(0, count,
                           [&](int64_t i) { return s.xBatch[i] < number; });
    end = partitionPoint(begin, count,
                         [&](int64_t i) { return s.xBatch[i] <= number; });
  }

  __device__ void count() {
    int64_t found = 0;
    if (s.bound.index == INT32_MAX && !s.skipsSelf)
      found = end - begin;
    else
      traverse([&](Candidate<T> own) {
        found += __popc(__ballot_sync(kWholeWarp, own < worst));
        return found < s.limit;
      });
    if (lane == 0)
      s.offsets[row] = least(found, s.limit);
  }

  __device__ void list() {
    int64_t first = s.offsets[row], count = s.offsets[row + 1] - first;
    // A check that has yet to fail may leave places unfilled.
    for (int64_t i = lane; i < count; i += kWarpSize) {
      s.queries[first + i] = row;
      s.neighbours[first + i] = 0;
    }
    __syncwarp();
    if (count == 0)
      return;
    bool ranks = s.byDistance || count == s.limit;
    int64_t used = 0;
    traverse([&](Candidate<T> own) {
      unsigned better = __ballot_sync(kWholeWarp, own < worst);
      if (!ranks) {
        if (own < worst)
          s.neighbours[first + used + __popc(better & ((1U << lane) - 1))] =
              own.index;
        used += __popc(better);
        return true;
      }
      for (; better; better &= __ballot_sync(kWholeWarp, own < worst)) {
        int source = __ffs(int(better)) - 1;
        better &= better - 1;
        used = least(used + 1, count);
        insert({__shfl_sync(kWholeWarp, own.distance, source),
                __shfl_sync(kWholeWarp, own.index, source)},
               first, first + used - 1);
        if (used == count)
          worst = load(first + count - 1);
      }
      return true;
    });
  }

private:
  __device__ Candidate<T> load(int64_t edge) const {
    return {s.distances[edge], int32_t(s.neighbours[edge])};
  }

  /// Into the sorted edges from `first` on, of which `last` is given up.
  __device__ void insert(Candidate<T> candidate, int64_t first,
                         int64_t last) const {
    for (int64_t top = last; top >= first; top -= kWarpSize) {
      int64_t edge = top - lane;
      bool changes = edge == last || (edge >= first && candidate < load(edge));
      Candidate<T> next =
          edge > first ? greatest(candidate, load(edge - 1)) : candidate;
      __syncwarp();
      if (changes) {
        s.distances[edge] = next.distance;
        s.neighbours[edge] = next.index;
      }
      __syncwarp();
    }
  }

  /// This lane's child of `parent`, in `level`.
  __device__ Candidate<T> findBest(int level, int64_t parent) const {
    int64_t node = parent * kWarpSize + lane, shift = level * kLevelBits;
    if (node < begin >> shift || node > (end - 1) >> shift)
      return getNone<T>();
    Candidate<T> best =
        s.levels.at[level].findBest(node, s.y + row * s.dims, s.dims);
    return level == 0 && s.skipsSelf && best.index == row ? getNone<T>() : best;
  }

  /// Gives `scan` a point in each lane, for as long as it gives true.
  template <typename Scan>
  __device__ void traverse(Scan scan) {
    // The boxes that are left of the current node's children, in each level.
    Candidate<T> boxes[kMaxLevels];
    const int top = s.levels.count - 1;
    int level = top;
    int64_t parent = 0;
    boxes[top] = begin < end ? findBest(top, parent) : getNone<T>();
    while (level <= top) {
      Candidate<T> best = findLeast(boxes[level]);
      if (!(best < worst)) {
        ++level;
        parent /= kWarpSize;
        continue;
      }
      bool isOwn = boxes[level].index == best.index;
      int64_t node =
          parent * kWarpSize + __ffs(int(__ballot_sync(kWholeWarp, isOwn))) - 1;
      if (isOwn)
        boxes[level] = getNone<T>();
      Candidate<T> child = findBest(level - 1, node);
      if (level > 1) {
        boxes[--level] = child;
        parent = node;
      } else if (!scan(child)) {
        return;
      }
    }
  }

  const Search<T> &s;
  int64_t row;
  int lane;
  /// The slots of its example.
  int64_t begin, end;
  /// What a candidate must be before.
  Candidate<T> worst;
};

template <typename T>
__global__ void __launch_bounds__(kBlockSize, 2)
    searchKernel(const __grid_constant__ Search<T> search) {
  int64_t row = getThreadId() / kWarpSize;
  if (row >= search.numQueries)
    return;
  Query<T> query(search, row);
  if (search.queries)
    query.list();
  else
    query.count();
}

/// Sorts each query's neighbours by their rows.
void sortByIndex(Stream &stream, const Array<int64_t> &edges,
                 int64_t numQueries, int64_t numPoints) {
  int64_t count = edges.getSize(1);
  checkGroupable(count);
  int64_t *queries = edges.get(), *neighbours = queries + count;
  int bits = countBits(numPoints);
  Sorted sorted = sortBy(
      stream, count, bits + countBits(numQueries),
      [=] __device__(int64_t i) { return queries[i] << bits | neighbours[i]; });
  const uint64_t *keys = sorted.keys.get();
  forEach(stream, count, [=] __device__(int64_t i) {
    neighbours[i] = int64_t(keys[i] & ((uint64_t(1) << bits) - 1));
  });
}

template <typename T>
Buffer findEdges(Stream &stream, const SearchArgs &args) {
  int64_t numPoints = args.x.getSize(0), numQueries = args.y.getSize(0);
  checkNumPoints(greatest(numPoints, numQueries));
  if (numPoints == 0 || numQueries == 0)
    return stream.allocate(SGRAD_I64, {2, 0});
  BoxTree<T> tree = buildBoxTree<T>(stream, args.x, args.xBatch);
  Array<int64_t> offsets(stream.allocateFilled(SGRAD_I64, {numQueries + 1}));
  Search<T> search{tree.levels,
                   args.y.getData<T>(),
                   args.xBatch.getData<int64_t>(),
                   args.yBatch.getData<int64_t>(),
                   numQueries,
                   args.x.getSize(1),
                   args.limit,
                   getBound<T>(args.radius),
                   args.byDistance,
                   args.skipsSelf,
                   offsets.get(),
                   nullptr,
                   nullptr,
                   nullptr};
  int64_t blocks = divideUp(numQueries * kWarpSize, kBlockSize);
  launch(stream, blocks, searchKernel<T>, search);
  scanInPlace(stream, offsets);

  int64_t numEdges = stream.read(offsets.get() + numQueries);
  Array<int64_t> edges = stream.allocate<int64_t>({2, numEdges});
  if (numEdges == 0)
    return edges;
  Array<T> distances = stream.allocate<T>({numEdges});
  search.queries = edges.get();
  search.neighbours = edges.get() + numEdges;
  search.distances = distances.get();
  launch(stream, blocks, searchKernel<T>, search);
  if (!args.byDistance)
    sortByIndex(stream, edges, numQueries, numPoints);
  return edges;
}

} // namespace

static Buffer search(CudaDevice &device, const SearchArgs &args) {
  return dispatchFloat(args.x.getElement(), [&](auto zero) {
    return findEdges<decltype(zero)>(device.getStream(), args);
  });
}

static const RegisterKernels<search> registration;

} // namespace sgrad::runtime::cuda
