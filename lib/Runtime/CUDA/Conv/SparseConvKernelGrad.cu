//===- SparseConvKernelGrad.cu - The gradient of a sparse kernel ----------===//
//
// A grouped GEMM over the list of pairs. Each tap's pairs are cut into chunks
// of equal length, and a block sums one chunk's outer products for a
// square tile of channels. A second pass adds the chunks in order.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Device/CudaDevice.h"
#include "CudaRulebook.h"
#include "SparseConv.cuh"

namespace sgrad::runtime::cuda {
namespace {

/// Half as many blocks fill a large GPU. They bound the partial sums.
constexpr int64_t kMaxBlocks = 1536;

template <typename T>
struct Chunks : PairChunks {
  Channels<T> x, cotangent;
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
  PairChunks::Range pairs = chunks.getPairs(chunk);
  int64_t pair = pairs.begin, end = pairs.end;
  if (pair == end)
    return;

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
void multiplyDirectly(Stream &stream, Chunks<T> chunks) {
  Channels<T> x = chunks.x, cotangent = chunks.cotangent;
  int64_t size = x.width * cotangent.stride;
  forEach(stream, chunks.count * size, [=] __device__(int64_t i) {
    int64_t chunk = i / size, column = i % cotangent.stride;
    int64_t row =
        column / cotangent.width * x.width + i % size / cotangent.stride;
    PairChunks::Range pairs = chunks.getPairs(chunk);
    Accumulator<T> sum = 0;
#pragma unroll 4
    for (int64_t pair = pairs.begin; pair < pairs.end; ++pair)
      sum += Accumulator<T>(x.data[chunks.xSites[pair] * x.stride + row]) *
             cotangent
                 .data[chunks.cotangentSites[pair] * cotangent.stride + column];
    chunks.partials[i] = sum;
  });
}

template <typename T>
void addChunks(Stream &stream, PairChunks chunks, const T *partials,
               const Buffer &result) {
  int64_t size = result.getNumElements(3, 5);
  T *out = result.getData<T>();
  forEach(stream, chunks.taps * size, [=] __device__(int64_t i) {
    PairChunks::Range own = chunks.getChunks(int(i / size));
    double sum = 0;
#pragma unroll 8
    for (int64_t chunk = own.begin; chunk < own.end; ++chunk)
      sum += partials[chunk * size + i % size];
    out[i] = T(sum);
  });
}

template <typename T, int kSide>
void multiplyInTiles(Stream &stream, Chunks<T> chunks) {
  constexpr int64_t kTile = kSide * kFullVector<T>;
  int64_t groups = chunks.x.stride / chunks.x.width;
  int64_t rowTiles = divideUp(chunks.x.width, kTile);
  int64_t columnTiles = divideUp(chunks.cotangent.width, kTile);
  launch<Stage<T, kSide>[2]>(
      stream, chunks.count * groups * rowTiles * columnTiles,
      outerProductKernel<T, kSide>, chunks, unsigned(groups),
      unsigned(rowTiles), unsigned(columnTiles));
}

} // namespace

static Buffer sparseConvKernelGrad(CudaDevice &device,
                                   const SparseConvKernelGradArgs &args) {
  Stream &stream = device.getStream();
  const Buffer &x = args.x;
  const std::array<int64_t, 3> &size = args.rulebook.window.size;
  requireWidening(SparseConvKernelGradArgs::kName, x, args.widens);
  Buffer result =
      stream.allocate(getAccumulatorElement(x.getElement()),
                      {size[0], size[1], size[2], x.getSize(1) / args.groups,
                       args.cotangent.getSize(1)});
  if (result.getNumElements() == 0)
    return result;
  const Neighbours &neighbours = getNeighbours(args.rulebook);
  const PairList &pairs = neighbours.getPairs(stream);
  bool isDirect = isTooNarrowForTiles(x, args.cotangent, args.groups);
  bool isOnTensorCores = !isDirect && stream.usesTensorCores(x.getElement());
  dispatchAnyFloat(x.getElement(), [&](auto zero) {
    using T = decltype(zero);
    using A = Accumulator<T>;
    Channels<T> from(x, args.groups), to(args.cotangent, args.groups);
    int threads = least(from.chooseThreads(), to.chooseThreads());
    int64_t side = isOnTensorCores ? kTensorTile : threads * kFullVector<T>;
    int64_t elements = result.getNumElements(3, 5);
    auto taps = int(result.getNumElements(0, 3));
    // Each tap may end in a short chunk.
    int64_t count =
        taps +
        least(divideUp(kMaxBlocks * (isDirect ? kBlockSize : side * side),
                       elements),
              (pairs.inputs.getSize(0) >> PairChunks::kShortest) + 1);
    auto partials = stream.allocate<A>({count, elements});
    Chunks<T> chunks{{(args.reversed ? pairs.outputs : pairs.inputs).get(),
                      (args.reversed ? pairs.inputs : pairs.outputs).get(),
                      pairs.tapOffsets.get(), taps, count},
                     from,
                     to,
                     partials.get()};
    if (isDirect)
      multiplyDirectly(stream, chunks);
    else if (isOnTensorCores)
      multiplyPairsOnTensorCores(stream, args, chunks,
                                 partials.template getData<float>());
    else if constexpr (!kIsHalf<T>)
      (threads == 4   ? multiplyInTiles<T, 4>
       : threads == 8 ? multiplyInTiles<T, 8>
                      : multiplyInTiles<T, 16>)(stream, chunks);
    addChunks<A>(stream, chunks, partials.get(), result);
  });
  return result;
}

static const RegisterKernels<sparseConvKernelGrad> registration;

} // namespace sgrad::runtime::cuda
