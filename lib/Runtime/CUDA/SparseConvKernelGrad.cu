//===- SparseConvKernelGrad.cu - The gradient of a sparse kernel ----------===//
//
// A grouped GEMM over the list of pairs. Each tap's pairs are cut into chunks
// of about equal length, and a block sums one chunk's outer products for a
// square tile of channels. A second pass adds the chunks in order.
//
//===----------------------------------------------------------------------===//

#include "Channels.cuh"
#include "CudaDevice.h"
#include "CudaRulebook.h"
#include "SparseGrad/Runtime/Kernels/SparseConv.h"

namespace sgrad::runtime::cuda {
namespace {

/// About this many blocks fill a large GPU, and bound the partial sums.
constexpr int64_t kTargetBlocks = 1024;
constexpr int64_t kShortestChunk = 256;

/// The first chunk of each tap, [taps + 1], and then the first pair of each
/// chunk, [chunks + 1].
struct ChunkPlan {
  Array<int64_t> offsets;
  int64_t taps, chunks;

  const int64_t *getFirstChunks() const { return offsets.get(); }
  const int64_t *getFirstPairs() const { return offsets.get() + taps + 1; }
};

ChunkPlan planChunks(Device &device, const PairList &pairs, int64_t wanted) {
  const std::vector<int64_t> &ends = pairs.tapOffsets;
  int64_t length = greatest(kShortestChunk, divideUp(ends.back(), wanted));
  auto taps = int64_t(ends.size()) - 1;
  std::vector<int64_t> offsets(taps + 1);
  for (int64_t tap = 0; tap < taps; ++tap) {
    int64_t count = ends[tap + 1] - ends[tap], chunks = divideUp(count, length);
    offsets[tap + 1] = offsets[tap] + chunks;
    for (int64_t chunk = 0; chunk < chunks; ++chunk)
      offsets.push_back(ends[tap] + count * chunk / chunks);
  }
  offsets.push_back(ends.back());
  Buffer buffer = device.allocate(SGRAD_I64, {int64_t(offsets.size())});
  device.copyFromHost(buffer.getData(), offsets.data(), buffer.getBytes());
  return {Array<int64_t>(buffer), taps, offsets[taps]};
}

template <typename T>
struct Chunks {
  Channels<T> x, cotangent;
  const int32_t *xSites, *cotangentSites;
  const int64_t *firstPairs;
  /// [chunks, x's width, the cotangent's stride].
  Accumulator<T> *partials;
};

/// The pairs that a block holds at a time, with two pieces a thread and side.
template <typename T, int kSide>
struct Stage {
  static constexpr int kLoads = 2;
  static constexpr int kPairs = kLoads * kBlockSize / kSide;
  typename Channels<T>::Piece x[kPairs * kSide], cotangent[kPairs * kSide];
};

/// A tile takes kSide x kSide threads. If the block has more, they form slices
/// that share out the pairs.
template <typename T, int kSide>
__global__ void __launch_bounds__(kBlockSize, 2)
    outerProductKernel(Chunks<T> chunks, unsigned groups, unsigned rowTiles,
                       unsigned columnTiles) {
  using Piece = typename Channels<T>::Piece;
  using Sums = typename Channels<T>::Sums;
  using Shared = Stage<T, kSide>;
  constexpr int kLength = kFullVector<T>, kTileThreads = kSide * kSide;
  constexpr int kSlices = kBlockSize / kTileThreads;
  auto &stages = getShared<Shared[2]>();
  int thread = int(threadIdx.x), slice = thread / kTileThreads;
  int column = thread % kSide, row = thread / kSide % kSide;
  unsigned block = blockIdx.x / columnTiles / rowTiles;
  int64_t firstColumn = int64_t(blockIdx.x % columnTiles) * kSide * kLength;
  int64_t firstRow =
      int64_t(blockIdx.x / columnTiles % rowTiles) * kSide * kLength;
  int64_t group = block % groups, chunk = block / groups;
  int64_t pair = chunks.firstPairs[chunk], end = chunks.firstPairs[chunk + 1];

  // Past the end both sides are zero, so nothing is multiplied by padding.
  Piece x[Shared::kLoads], cotangent[Shared::kLoads];
  auto load = [&] {
#pragma unroll
    for (int i = 0; i < Shared::kLoads; ++i) {
      int64_t own = pair + (thread + i * kBlockSize) / kSide;
      x[i] = chunks.x.load(own < end ? chunks.xSites[own] : -1, group,
                           firstRow + column * kLength);
      cotangent[i] =
          chunks.cotangent.load(own < end ? chunks.cotangentSites[own] : -1,
                                group, firstColumn + column * kLength);
    }
  };

  Sums sums[kLength] = {};
  load();
  for (int buffer = 0; pair < end; buffer ^= 1) {
    Shared &stage = stages[buffer];
#pragma unroll
    for (int i = 0; i < Shared::kLoads; ++i) {
      stage.x[thread + i * kBlockSize] = x[i];
      stage.cotangent[thread + i * kBlockSize] = cotangent[i];
    }
    __syncthreads();
    pair += Shared::kPairs;
    load();
#pragma unroll 8
    for (int step = 0; step < Shared::kPairs / kSlices; ++step) {
      int first = (step * kSlices + slice) * kSide;
      Piece left = stage.x[first + row],
            right = stage.cotangent[first + column];
#pragma unroll
      for (int i = 0; i < kLength; ++i)
        sums[i].addScaled(left.at[i], right);
    }
  }

  if constexpr (kSlices > 1) {
    auto &exchange = getShared<Sums[kLength][kBlockSize]>();
    static_assert(sizeof(exchange) <= sizeof(stages));
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kLength; ++i)
      exchange[i][thread] = sums[i];
    __syncthreads();
    if (slice != 0)
      return;
#pragma unroll 1
    for (int other = 1; other < kSlices; ++other) {
#pragma unroll
      for (int i = 0; i < kLength; ++i)
        sums[i].addScaled(1, exchange[i][thread + other * kTileThreads]);
    }
  }

  const Channels<T> &layout = chunks.cotangent;
  Accumulator<T> *partial =
      chunks.partials + chunk * chunks.x.width * layout.stride;
  bool aligned =
      layout.aligned && uintptr_t(chunks.partials) % sizeof(Sums) == 0;
#pragma unroll
  for (int i = 0; i < kLength; ++i)
    if (int64_t channel = firstRow + row * kLength + i;
        channel < chunks.x.width)
      layout.storeIn(partial, aligned, sums[i], int32_t(channel), group,
                     firstColumn + column * kLength);
}

/// A thread for each chunk and element of the kernel.
template <typename T>
void multiplyDirectly(Stream &stream, Chunks<T> chunks, int64_t numChunks) {
  Channels<T> x = chunks.x, cotangent = chunks.cotangent;
  int64_t size = x.width * cotangent.stride;
  forEach(stream, numChunks * size, [=] __device__(int64_t i) {
    int64_t chunk = i / size, column = i % cotangent.stride;
    int64_t row =
        column / cotangent.width * x.width + i % size / cotangent.stride;
    int64_t end = chunks.firstPairs[chunk + 1];
    Accumulator<T> sum = 0;
#pragma unroll 4
    for (int64_t pair = chunks.firstPairs[chunk]; pair < end; ++pair)
      sum += Accumulator<T>(x.data[chunks.xSites[pair] * x.stride + row]) *
             cotangent
                 .data[chunks.cotangentSites[pair] * cotangent.stride + column];
    chunks.partials[i] = sum;
  });
}

template <typename T>
void addChunks(Stream &stream, const ChunkPlan &plan,
               const Accumulator<T> *partials, const Buffer &result) {
  const int64_t *firstChunk = plan.getFirstChunks();
  int64_t size = result.getNumElements(3, 5);
  T *out = result.getData<T>();
  forEach(stream, plan.taps * size, [=] __device__(int64_t i) {
    int64_t tap = i / size, end = firstChunk[tap + 1];
    double sum = 0;
#pragma unroll 8
    for (int64_t chunk = firstChunk[tap]; chunk < end; ++chunk)
      sum += partials[chunk * size + i % size];
    out[i] = T(sum);
  });
}

template <typename T, int kSide>
void multiplyInTiles(Stream &stream, Chunks<T> chunks, int64_t numChunks) {
  constexpr int64_t kTile = kSide * kFullVector<T>;
  int64_t groups = chunks.x.stride / chunks.x.width;
  int64_t rowTiles = divideUp(chunks.x.width, kTile);
  int64_t columnTiles = divideUp(chunks.cotangent.width, kTile);
  launch<Stage<T, kSide>[2]>(
      stream, numChunks * groups * rowTiles * columnTiles,
      outerProductKernel<T, kSide>, chunks, unsigned(groups),
      unsigned(rowTiles), unsigned(columnTiles));
}

} // namespace

static Buffer sparseConvKernelGrad(CudaDevice &device,
                                   const SparseConvKernelGradArgs &args) {
  Stream &stream = device.getStream();
  const Buffer &x = args.x;
  const std::array<int64_t, 3> &size = args.rulebook.window.size;
  Buffer result = stream.allocate(x.getElement(), {size[0], size[1], size[2],
                                                   x.getSize(1) / args.groups,
                                                   args.cotangent.getSize(1)});
  if (result.getNumElements() == 0)
    return result;
  const Neighbours &neighbours = getNeighbours(args.rulebook);
  const PairList &pairs = neighbours.getPairs(stream);
  dispatchFloat(x.getElement(), [&](auto zero) {
    using T = decltype(zero);
    Channels<T> from(x, args.groups), to(args.cotangent, args.groups);
    int side = isTooNarrowForTiles(from, to)
                   ? 0
                   : least(from.chooseThreads(), to.chooseThreads());
    int64_t elements = result.getNumElements(3, 5);
    int64_t wanted = side ? divideUp(kTargetBlocks * side * side *
                                         kFullVector<T> * kFullVector<T>,
                                     elements)
                          : divideUp(kTargetBlocks * kBlockSize, elements);
    const auto &plan = neighbours.memoize<ChunkPlan>(
        {wanted}, [&] { return planChunks(device, pairs, wanted); });
    auto partials = stream.allocate<Accumulator<T>>({plan.chunks, elements});
    Chunks<T> chunks{from,
                     to,
                     (args.reversed ? pairs.outputs : pairs.inputs).get(),
                     (args.reversed ? pairs.inputs : pairs.outputs).get(),
                     plan.getFirstPairs(),
                     partials.get()};
    (side == 0   ? multiplyDirectly<T>
     : side == 4 ? multiplyInTiles<T, 4>
     : side == 8 ? multiplyInTiles<T, 8>
                 : multiplyInTiles<T, 16>)(stream, chunks, plan.chunks);
    addChunks<T>(stream, plan, partials.get(), result);
  });
  return result;
}

static const RegisterKernels<sparseConvKernelGrad> registration;

} // namespace sgrad::runtime::cuda
