//===- SegmentGemm.cu - Products with a matrix for each group of rows -----===//
//
// cuBLAS would need the groups' sizes on the host, and a launch for each. Here
// a block computes one square tile from factors that it gathers into shared
// memory, so one launch serves all groups and nothing waits.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Device/CudaDevice.h"
#include "CUDA/Device/Launch.cuh"
#include "SparseGrad/Runtime/Kernels/Product.h"

namespace sgrad::runtime::cuda {
namespace {

/// The threads form a square, and each has kEach by kEach sums of the tile.
constexpr int kThreadsAcross = 16, kEach = 4;
constexpr int kSide = kThreadsAcross * kEach, kDepth = 16;
static_assert(kThreadsAcross * kThreadsAcross == kBlockSize);

template <typename T>
struct Panels {
  /// The padding spreads a column over the banks.
  T lhs[kDepth][kSide + 1], rhs[kDepth][kSide + 1];
};

/// Fills a panel with `load(side, depth)`. Neighbouring threads step along the
/// dimension that is contiguous in memory.
template <typename T, typename Load>
__device__ __forceinline__ void fill(T (&panel)[kDepth][kSide + 1],
                                     bool isDepthContiguous, Load load) {
#pragma unroll
  for (int i = 0; i < kSide * kDepth; i += kBlockSize) {
    int at = i + int(threadIdx.x);
    int side = isDepthContiguous ? at / kDepth : at % kSide;
    int depth = isDepthContiguous ? at % kDepth : at / kSide;
    panel[depth][side] = load(side, depth);
  }
}

/// Calls `load(panels, inner)` for each step of the inner dimension, and then
/// `store(row, column, sum)` for each element of the tile.
template <typename T, typename Load, typename Store>
__device__ __forceinline__ void multiplyTile(int64_t begin, int64_t end,
                                             Load load, Store store) {
  Panels<T> &panels = getShared<Panels<T>>();
  int row = int(threadIdx.x) / kThreadsAcross;
  int column = int(threadIdx.x) % kThreadsAcross;
  T sums[kEach][kEach] = {};
  for (int64_t inner = begin; inner < end; inner += kDepth) {
    load(panels, inner);
    __syncthreads();
#pragma unroll 4
    for (int depth = 0; depth < kDepth; ++depth)
#pragma unroll
      for (int i = 0; i < kEach * kEach; ++i)
        sums[i / kEach][i % kEach] +=
            panels.lhs[depth][row + i / kEach * kThreadsAcross] *
            panels.rhs[depth][column + i % kEach * kThreadsAcross];
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kEach * kEach; ++i)
    store(row + i / kEach * kThreadsAcross, column + i % kEach * kThreadsAcross,
          sums[i / kEach][i % kEach]);
}

/// Rows are [count, k] on the left, and [count, n] on the right.
struct Groups {
  const int32_t *order, *offsets;
  int64_t numGroups, count, k, n;
};

/// A block has kSide slots of the sorted rows, which may span several groups.
template <typename T>
__global__ void __launch_bounds__(kBlockSize, 1)
    multiplyRows(Groups groups, const T *rows, const T *matrices,
                 bool transposed, T *out) {
  const int64_t k = groups.k, n = groups.n, across = divideUp(n, kSide);
  const int64_t left = blockIdx.x % across * kSide;
  int64_t begin = blockIdx.x / across * kSide;
  const int64_t last = least(begin + kSide, groups.count);
  while (begin < last) {
    int64_t group = findSegment(groups.offsets, groups.numGroups, begin);
    // With late checks, rows with a bad index come here, and are in no group.
    if (group == groups.numGroups)
      return;
    int count = int(least<int64_t>(groups.offsets[group + 1], last) - begin);
    const int32_t *order = groups.order + begin;
    const T *matrix = matrices + group * k * n;
    auto load = [&](Panels<T> &panels, int64_t inner) {
      fill(panels.lhs, true, [&](int row, int depth) {
        int64_t i = inner + depth;
        return row < count && i < k ? rows[order[row] * k + i] : T(0);
      });
      fill(panels.rhs, transposed, [&](int column, int depth) {
        int64_t i = inner + depth, j = left + column;
        return i < k && j < n ? matrix[transposed ? j * k + i : i * n + j]
                              : T(0);
      });
    };
    multiplyTile<T>(0, k, load, [&](int row, int column, T sum) {
      if (row < count && left + column < n)
        out[order[row] * n + left + column] = sum;
    });
    begin += count;
  }
}

/// A block has one of the `numParts` parts of a group's rows.
template <typename T>
__global__ void __launch_bounds__(kBlockSize, 1)
    sumOuterProducts(Groups groups, const T *lhs, const T *rhs,
                     int64_t numParts, T *partials) {
  const int64_t k = groups.k, n = groups.n;
  const int64_t across = divideUp(n, kSide), down = divideUp(k, kSide);
  const int64_t left = blockIdx.x % across * kSide;
  const int64_t top = blockIdx.x / across % down * kSide;
  const int64_t matrix = blockIdx.x / across / down;
  const int64_t group = matrix % groups.numGroups;
  const int64_t first = groups.offsets[group], last = groups.offsets[group + 1];
  const int64_t length = divideUp(last - first, numParts * kDepth) * kDepth;
  const int64_t begin = first + matrix / groups.numGroups * length;
  const int64_t end = least(begin + length, last);
  auto load = [&](Panels<T> &panels, int64_t inner) {
    auto from = [&](const T *rows, int64_t width, int64_t start) {
      return [=](int side, int depth) {
        return inner + depth < end && start + side < width
                   ? rows[groups.order[inner + depth] * width + start + side]
                   : T(0);
      };
    };
    fill(panels.lhs, false, from(lhs, k, top));
    fill(panels.rhs, false, from(rhs, n, left));
  };
  multiplyTile<T>(begin, end, load, [&](int row, int column, T sum) {
    if (top + row < k && left + column < n)
      partials[(matrix * k + top + row) * n + left + column] = sum;
  });
}

template <typename Args>
Groups getGroups(const Args &args, const Buffer &lhs, int64_t n) {
  return {args.order.template getData<int32_t>(),
          args.offsets.template getData<int32_t>(),
          args.offsets.getSize(0) - 1,
          lhs.getSize(0),
          lhs.getSize(1),
          n};
}

template <typename T>
void sumByGroup(Stream &stream, const SegmentOuterArgs &args, Groups groups,
                T *out) {
  // Few groups of many rows are cut into parts, until the blocks fill a GPU.
  constexpr int64_t kEnoughBlocks = 1024, kShortestPart = 256;
  int64_t size = groups.numGroups * groups.k * groups.n;
  int64_t blocks =
      groups.numGroups * divideUp(groups.k, kSide) * divideUp(groups.n, kSide);
  int64_t numParts = greatest<int64_t>(
      1, least(kEnoughBlocks / blocks, groups.count / kShortestPart));
  Array<T> partials = stream.allocate<T>({numParts > 1 ? numParts : 0, size});
  T *parts = numParts > 1 ? partials.get() : out;
  launch<Panels<T>>(stream, numParts * blocks, sumOuterProducts<T>, groups,
                    args.lhs.getData<T>(), args.rhs.getData<T>(), numParts,
                    parts);
  forEach(stream, numParts > 1 ? size : 0, [=] __device__(int64_t i) {
    double sum = 0;
    for (int64_t part = 0; part < numParts; ++part)
      sum += parts[part * size + i];
    out[i] = T(sum);
  });
}

} // namespace

static Buffer segmentGemm(CudaDevice &device, const SegmentGemmArgs &args) {
  Groups groups = getGroups(args, args.rows,
                            args.matrices.getSize(args.transposed ? 1 : 2));
  Buffer result =
      device.allocate(args.rows.getElement(), {groups.count, groups.n});
  dispatchFloat(result.getElement(), [&](auto zero) {
    using T = decltype(zero);
    launch<Panels<T>>(device.getStream(),
                      divideUp(groups.count, kSide) * divideUp(groups.n, kSide),
                      multiplyRows<T>, groups, args.rows.getData<T>(),
                      args.matrices.getData<T>(), args.transposed,
                      result.getData<T>());
  });
  return result;
}

static Buffer segmentOuter(CudaDevice &device, const SegmentOuterArgs &args) {
  Groups groups = getGroups(args, args.lhs, args.rhs.getSize(1));
  Buffer result = device.allocate(args.lhs.getElement(),
                                  {groups.numGroups, groups.k, groups.n});
  if (result.getNumElements())
    dispatchFloat(result.getElement(), [&](auto zero) {
      sumByGroup(device.getStream(), args, groups,
                 result.getData<decltype(zero)>());
    });
  return result;
}

static const RegisterKernels<segmentGemm, segmentOuter> registration;

} // namespace sgrad::runtime::cuda
