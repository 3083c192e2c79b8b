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

constexpr int kSums = kFullVector<float>;
using Sums = Vector<float, kSums>;

template <typename T>
struct TensorTiles {
  __device__ void finish(int64_t position, float sum) const {
    direct.to.store(position, isnan(sum) ? direct.compute(position) : sum);
  }

  /// The same for some neighbouring channels, if they are the usual kind.
  __device__ bool finishAll(int64_t position, const Sums &sums) const {
    // A NaN among them stays one.
    if (direct.width % kSums != 0 || isnan(sums.dot(sums)))
      return false;
    direct.to.store(position, sums);
    return true;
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

  struct Stage {
    Inputs inputs;
    Weights weights;
  } stages[3];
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
  // A tap's neighbours are loaded one step before they are needed.
  int32_t neighbours[kLoads] = {};
  int tap = 0, slab = 0;
  auto advance = [&] {
    tap = takeTap();
    slab = 0;
#pragma unroll
    for (int i = 0; i < kLoads; ++i)
      if (tap >= 0)
        neighbours[i] =
            tiles.table[(tap * tiles.siteTiles + siteTile) * kTileSites +
                        Inputs::getRow(thread + i * kBlockSize)];
  };
  auto fetch = [&](typename Shared::Stage &stage) {
    if (tap < 0)
      return false;
#pragma unroll
    for (int i = 0; i < kLoads; ++i)
      conv.from.fetch(stage.inputs.getPiece(thread + i * kBlockSize),
                      neighbours[i], group,
                      slab * kDepth + Inputs::getColumn(thread));
    int own =
        Weights::getRow(thread) + (kAdjoint ? firstColumn : slab * kDepth);
    if (thread < Weights::kPieces)
      conv.weights.matrix.fetch(stage.weights.getPiece(thread),
                                conv.weights.getRow(tap, own), group,
                                Weights::getColumn(thread) +
                                    (kAdjoint ? slab * kDepth : firstColumn));
    if (++slab == tiles.slabs)
      advance();
    return true;
  };

  WarpTile<T, 32, kColumns / 2> tile;
  advance();
  runPipeline(shared.stages, fetch, [&](const typename Shared::Stage &stage) {
    tile.template multiply<kDepth, false, kAdjoint>(stage.inputs, row,
                                                    stage.weights, column);
  });

  tile.store(&shared.sums[row][column], kColumns + 4);
  __syncthreads();
  constexpr int kThreadsInRow = kColumns / kSums;
  const int own = thread % kThreadsInRow * kSums;
  const int count = int(least<int64_t>(kSums, conv.width - firstColumn - own));
  int64_t first = int64_t(siteTile) * kTileSites;
  int rows = int(least<int64_t>(kTileSites, conv.sites - first));
#pragma unroll 1
  for (int i = thread / kThreadsInRow; i < rows && count > 0;
       i += kBlockSize / kThreadsInRow) {
    int64_t position = tiles.sites[first + i] * conv.stride +
                       group * conv.width + firstColumn + own;
    const float *sums = &shared.sums[i][own];
    if (!tiles.partials && tiles.finishAll(position, Sums::load(sums)))
      continue;
#pragma unroll 1
    for (int k = 0; k < count; ++k, ++position)
      if (tiles.partials)
        tiles.partials[split * conv.sites * conv.stride + position] = sums[k];
      else
        tiles.finish(position, sums[k]);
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
  static constexpr int kPairs = 4 * kFullVector<T>;
  using Side = Panel<T, kPairs, kTensorTile>;

  struct Stage {
    Side x, cotangent;
  } stages[4];
  float sums[kTensorTile][kTensorTile + 4];
};

template <typename T>
__global__ void __launch_bounds__(kBlockSize, 2)
    tensorOuterProductKernel(Channels<T> x, Channels<T> cotangent,
                             PairChunks chunks, float *partials,
                             unsigned rowTiles, unsigned columnTiles) {
  using Shared = PairShared<T>;
  using Side = typename Shared::Side;
  static_assert(Side::kPieces == kBlockSize);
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
  int32_t left = -1, right = -1;
  auto loadSites = [&] {
    int64_t own = pair + Side::getRow(thread);
    left = own < end ? chunks.xSites[own] : -1;
    right = own < end ? chunks.cotangentSites[own] : -1;
  };
  auto fetch = [&](typename Shared::Stage &stage) {
    if (pair >= end)
      return false;
    x.fetch(stage.x.getPiece(thread), left, group,
            firstRow + Side::getColumn(thread));
    cotangent.fetch(stage.cotangent.getPiece(thread), right, group,
                    firstColumn + Side::getColumn(thread));
    pair += Shared::kPairs;
    loadSites();
    return true;
  };

  WarpTile<T, kFragment, 32> tile;
  bool isNeeded =
      firstRow + row < x.width && firstColumn + column < cotangent.width;
  loadSites();
  runPipeline(shared.stages, fetch, [&](const typename Shared::Stage &stage) {
    if (isNeeded)
      tile.template multiply<Shared::kPairs, true, false>(
          stage.x, row, stage.cotangent, column);
  });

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
