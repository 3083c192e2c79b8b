//===- TensorConv.cu - Sparse convolution on tensor cores -----------------===//
//
// The tiles, slabs and chunks are those of the plain kernels, in SparseConv.cu
// and SparseConvKernelGrad.cu. A cloud with too few tiles to fill the GPU is
// also split by taps, and a second kernel adds the parts in order. A missing
// neighbour is multiplied as zeros here, so a NaN is computed again directly.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Device/TensorCores.cuh"
#include "SparseConv.cuh"

namespace sgrad::runtime::cuda {
namespace {

template <typename T>
struct TensorTiles {
  __device__ void finish(int64_t position, float sum) const {
    direct.to.store(position, isnan(sum) ? direct.compute(position) : sum);
  }

  DirectConv<T> direct;
  const int32_t *sites, *table, *liveTaps;
  int64_t siteTiles;
  int slabs, tilesPerGroup, splits;
  /// [splits, the result's shape], unless there is only one.
  float *partials;
};

template <typename T, int kColumns, bool kAdjoint>
union ConvShared {
  static constexpr int kDepth = 4 * kFullVector<T>;
  using Inputs = Panel<T, kTileSites, kDepth>;
  using Weights = std::conditional_t<kAdjoint, Panel<T, kColumns, kDepth>,
                                     Panel<T, kDepth, kColumns>>;

  struct {
    Inputs inputs;
    Weights weights;
  } stages[2];
  float sums[kTileSites][kColumns + 4];
};

template <typename T, int kColumns, bool kAdjoint>
__global__ void __launch_bounds__(kBlockSize, 2)
    tensorConvKernel(const __grid_constant__ TensorTiles<T> tiles) {
  using Shared = ConvShared<T, kColumns, kAdjoint>;
  using Inputs = typename Shared::Inputs;
  using Weights = typename Shared::Weights;
  constexpr int kDepth = Shared::kDepth, kLoads = Inputs::kPieces / kBlockSize;
  auto &shared = getShared<Shared>();
  const DirectConv<T> &conv = tiles.direct;
  const int thread = int(threadIdx.x), warp = thread / kWarpSize;
  const int row = warp / 2 * 32, column = warp % 2 * kColumns / 2;
  // The blocks of one site tile run together and share its gathers.
  unsigned perSiteTile = gridDim.x / unsigned(tiles.siteTiles);
  unsigned siteTile = blockIdx.x / perSiteTile;
  unsigned columnTile = blockIdx.x % perSiteTile / tiles.splits;
  const int split = int(blockIdx.x % tiles.splits);
  const unsigned group = columnTile / tiles.tilesPerGroup;
  const int firstColumn = int(columnTile % tiles.tilesPerGroup) * kColumns;

  const int32_t *nextTap = tiles.liveTaps + siteTile * (conv.taps + 1);
  auto takeTap = [&] {
    while (*nextTap >= 0 && *nextTap % tiles.splits != split)
      ++nextTap;
    return *nextTap++;
  };
  int32_t neighbours[kLoads] = {};
  Words inputs[kLoads] = {}, weight = {};
  auto load = [&](int tap, int slab) {
    const int32_t *table =
        tiles.table + (tap * tiles.siteTiles + siteTile) * kTileSites;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (slab == 0)
        neighbours[i] = table[Inputs::getRow(thread + i * kBlockSize)];
      inputs[i] = conv.from.loadWords(
          neighbours[i], group, slab * kDepth + Inputs::getColumn(thread));
    }
    int own =
        Weights::getRow(thread) + (kAdjoint ? firstColumn : slab * kDepth);
    weight = conv.weights.matrix.loadWords(
        thread < Weights::kPieces ? conv.weights.getRow(tap, own) : -1, group,
        Weights::getColumn(thread) + (kAdjoint ? slab * kDepth : firstColumn));
  };

  WarpTile<T, 32, kColumns / 2> tile;
  int tap = takeTap(), slab = 0;
  if (tap >= 0)
    load(tap, slab);
  // With two buffers, one barrier a slab is enough.
  for (int buffer = 0; tap >= 0; buffer ^= 1) {
    auto &stage = shared.stages[buffer];
#pragma unroll
    for (int i = 0; i < kLoads; ++i)
      stage.inputs.put(thread + i * kBlockSize, inputs[i]);
    if (thread < Weights::kPieces)
      stage.weights.put(thread, weight);
    __syncthreads();
    if (++slab == tiles.slabs) {
      slab = 0;
      tap = takeTap();
    }
    if (tap >= 0)
      load(tap, slab);
    tile.template multiply<kDepth, false, kAdjoint>(stage.inputs, row,
                                                    stage.weights, column);
  }

  __syncthreads();
  tile.store(&shared.sums[row][column], kColumns + 4);
  __syncthreads();
  int channel = firstColumn + thread % kColumns;
  int64_t first = int64_t(siteTile) * kTileSites;
  int rows = int(least<int64_t>(kTileSites, conv.sites - first));
#pragma unroll 1
  for (int i = thread / kColumns; i < rows && channel < conv.width;
       i += kBlockSize / kColumns) {
    int64_t position =
        tiles.sites[first + i] * conv.stride + group * conv.width + channel;
    float sum = shared.sums[i][thread % kColumns];
    if (tiles.partials)
      tiles.partials[split * conv.sites * conv.stride + position] = sum;
    else
      tiles.finish(position, sum);
  }
}

template <typename T>
void addSplits(Stream &stream, TensorTiles<T> tiles, int64_t size) {
  forEach(stream, size, [=] __device__(int64_t i) {
    float sum = 0;
    for (int split = 0; split < tiles.splits; ++split)
      sum += tiles.partials[split * size + i];
    tiles.finish(i, sum);
  });
}

template <typename T, int kColumns, bool kAdjoint>
void convolve(Stream &stream, const SparseConvArgs &args,
              const DirectConv<T> &conv, const TilePlan &plan) {
  // About two for each multiprocessor of a large GPU.
  constexpr int64_t kEnoughBlocks = 256;
  using Shared = ConvShared<T, kColumns, kAdjoint>;
  int64_t siteTiles = plan.liveTaps.getSize(0), size = conv.sites * conv.stride;
  int64_t tilesPerGroup = divideUp(conv.width, kColumns);
  int64_t blocks = siteTiles * args.groups * tilesPerGroup;
  int64_t splits =
      least(greatest<int64_t>(kEnoughBlocks / blocks, 1), conv.taps);
  Array<float> partials =
      stream.allocate<float>({splits > 1 ? splits : 0, size});
  TensorTiles<T> tiles{conv,
                       plan.sites.get(),
                       plan.table.get(),
                       plan.liveTaps.get(),
                       siteTiles,
                       int(divideUp(conv.from.width, Shared::kDepth)),
                       int(tilesPerGroup),
                       int(splits),
                       partials.get()};
  launch<Shared>(stream, blocks * splits,
                 tensorConvKernel<T, kColumns, kAdjoint>, tiles);
  if (splits > 1)
    addSplits(stream, tiles, size);
}

template <typename T>
union PairShared {
  static constexpr int kPairs = 8 * kFullVector<T>;
  using Side = Panel<T, kPairs, kTensorTile>;

  struct {
    Side x, cotangent;
  } stages[2];
  float sums[kTensorTile][kTensorTile + 4];
};

template <typename T>
__global__ void __launch_bounds__(kBlockSize, 2)
    tensorOuterProductKernel(Channels<T> x, Channels<T> cotangent,
                             PairChunks chunks, float *partials,
                             unsigned rowTiles, unsigned columnTiles) {
  using Shared = PairShared<T>;
  using Side = typename Shared::Side;
  constexpr int kLoads = Side::kPieces / kBlockSize;
  auto &shared = getShared<Shared>();
  const int thread = int(threadIdx.x), warp = thread / kWarpSize;
  const int row = warp / 2 * kFragment, column = warp % 2 * 32;
  unsigned block = blockIdx.x / columnTiles / rowTiles;
  unsigned groups = gridDim.x / columnTiles / rowTiles / unsigned(chunks.count);
  const int firstColumn = int(blockIdx.x % columnTiles) * kTensorTile;
  const int firstRow = int(blockIdx.x / columnTiles % rowTiles) * kTensorTile;
  const unsigned group = block % groups, chunk = block / groups;
  PairChunks::Range pairs = chunks.getPairs(chunk);
  int64_t pair = pairs.begin, end = pairs.end;
  if (pair == end)
    return;

  // Past the end both sides are zero, so nothing is multiplied by padding.
  Words left[kLoads], right[kLoads];
  auto load = [&] {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      int64_t own = pair + Side::getRow(thread + i * kBlockSize);
      left[i] = x.loadWords(own < end ? chunks.xSites[own] : -1, group,
                            firstRow + Side::getColumn(thread));
      right[i] =
          cotangent.loadWords(own < end ? chunks.cotangentSites[own] : -1,
                              group, firstColumn + Side::getColumn(thread));
    }
  };

  WarpTile<T, kFragment, 32> tile;
  bool isNeeded =
      firstRow + row < x.width && firstColumn + column < cotangent.width;
  load();
  for (int buffer = 0; pair < end; buffer ^= 1) {
    auto &stage = shared.stages[buffer];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      stage.x.put(thread + i * kBlockSize, left[i]);
      stage.cotangent.put(thread + i * kBlockSize, right[i]);
    }
    __syncthreads();
    pair += Shared::kPairs;
    load();
    if (isNeeded)
      tile.template multiply<Shared::kPairs, true, false>(
          stage.x, row, stage.cotangent, column);
  }

  __syncthreads();
  tile.store(&shared.sums[row][column], kTensorTile + 4);
  __syncthreads();
  int channel = firstColumn + thread % kTensorTile;
  for (int i = thread / kTensorTile;
       i < kTensorTile && firstRow + i < x.width && channel < cotangent.width;
       i += kBlockSize / kTensorTile)
    partials[(chunk * x.width + firstRow + i) * cotangent.stride +
             group * cotangent.width + channel] =
        shared.sums[i][thread % kTensorTile];
}

} // namespace

void convolveOnTensorCores(Stream &stream, const SparseConvArgs &args,
                           const Array<int32_t> &table, const TilePlan &plan,
                           const Buffer &result) {
  dispatchFactor(args.x.getElement(), [&](auto zero) {
    using T = decltype(zero);
    DirectConv<T> conv(args, table, result);
    auto *narrow =
        args.adjoint ? convolve<T, 32, true> : convolve<T, 32, false>;
    auto *wide = args.adjoint ? convolve<T, 64, true> : convolve<T, 64, false>;
    (conv.width <= 32 ? narrow : wide)(stream, args, conv, plan);
  });
}

void multiplyPairsOnTensorCores(Stream &stream,
                                const SparseConvKernelGradArgs &args,
                                const PairChunks &chunks, float *partials) {
  dispatchFactor(args.x.getElement(), [&](auto zero) {
    using T = decltype(zero);
    Channels<T> x(args.x, args.groups), cotangent(args.cotangent, args.groups);
    int64_t rowTiles = divideUp(x.width, kTensorTile);
    int64_t columnTiles = divideUp(cotangent.width, kTensorTile);
    launch<PairShared<T>>(stream,
                          chunks.count * args.groups * rowTiles * columnTiles,
                          tensorOuterProductKernel<T>, x, cotangent, chunks,
                          partials, unsigned(rowTiles), unsigned(columnTiles));
  });
}

} // namespace sgrad::runtime::cuda
