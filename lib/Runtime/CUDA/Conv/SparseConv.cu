//===- SparseConv.cu - Sparse convolution as an implicit GEMM -------------===//
//
// A block owns a tile of output sites and channels, in registers. It loops over
// the taps that any of its sites uses, and over *slabs* of the input channels:
// it gathers the next slab into shared memory while it multiplies this one.
// Sites are sorted by the set of taps they use, so most tiles skip most taps.
// Each output sums by tap and then by channel, and a missing neighbour is
// skipped, not multiplied as zeros.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Device/Compaction.cuh"
#include "CUDA/Device/CudaDevice.h"
#include "CudaRulebook.h"
#include "SparseConv.cuh"

namespace sgrad::runtime::cuda {
namespace {

/// The vectors of input channels in a slab.
constexpr int kSlabPieces = 4;

/// A warp for each tile fills in its part of the table, and lists its taps.
__global__ void __launch_bounds__(kBlockSize, 2)
    fillTilesKernel(const int32_t *found, const int32_t *order, int32_t *sorted,
                    int32_t *liveTaps, int taps, int64_t sites) {
  int64_t tile = getThreadId() / kWarpSize, tiles = divideUp(sites, kTileSites);
  if (tile >= tiles)
    return;
  int lane = int(threadIdx.x) % kWarpSize;
  int32_t *live = liveTaps + tile * (taps + 1);
  for (int tap = 0; tap < taps; ++tap) {
    bool isUsed = false;
#pragma unroll
    for (int row = 0; row < kTileSites; row += kWarpSize) {
      int64_t position = tile * kTileSites + row + lane;
      int32_t input =
          position < sites ? found[tap * sites + order[position]] : -1;
      sorted[tap * tiles * kTileSites + position] = input;
      isUsed |= input >= 0;
    }
    if (__any_sync(kWholeWarp, isUsed) && lane == 0)
      *live++ = tap;
  }
  if (lane == 0)
    *live = -1;
}

TilePlan planTiles(Stream &stream, const Array<int32_t> &table) {
  int64_t taps = table.getSize(0), sites = table.getSize(1);
  int64_t tiles = divideUp(sites, kTileSites);
  const int32_t *found = table.get();
  int bits = int(least<int64_t>(taps, 32));
  Sorted byTaps = sortBy(stream, sites, bits, [=] __device__(int64_t site) {
    uint64_t used = 0;
    for (int64_t tap = 0; tap < taps; ++tap)
      if (found[tap * sites + site] >= 0)
        used |= uint64_t(1) << (tap * bits / taps);
    // Neighbouring ranks in the Gray code differ by one tap.
    for (int shift = 1; shift < 32; shift *= 2)
      used ^= used >> shift;
    return used;
  });
  TilePlan plan{byTaps.order,
                stream.allocate<int32_t>({taps, tiles * kTileSites}),
                stream.allocate<int32_t>({tiles, taps + 1})};
  launch(stream, divideUp(tiles * kWarpSize, kBlockSize), fillTilesKernel,
         found, plan.sites.get(), plan.table.get(), plan.liveTaps.get(),
         int(taps), sites);
  return plan;
}

template <typename T>
struct Tiles {
  Channels<T> from, to;
  Weights<T> weights;
  const int32_t *sites, *table, *liveTaps;
  int64_t numSites, siteTiles;
  int taps, slabs, tilesPerGroup;
};

template <typename T, int kColumnThreads>
struct Slab {
  using Piece = typename Channels<T>::Piece;
  static constexpr int kWeightPieces =
      kSlabPieces * kFullVector<T> * kColumnThreads;

  /// One piece of padding spreads the rows over the banks.
  Piece inputs[kTileSites][kSlabPieces + 1];
  /// [input channel, column thread].
  Piece weights[kWeightPieces];
  int32_t neighbours[kTileSites];
};

/// A thread's share of a slab, on its way to shared memory.
template <typename T, int kColumnThreads, bool kAdjoint>
class SlabLoader {
public:
  using Target = Slab<T, kColumnThreads>;

  __device__ __forceinline__ void load(const Tiles<T> &tiles, int64_t siteTile,
                                       int firstColumn, int64_t group, int tap,
                                       int slab) {
    const int32_t *table =
        tiles.table + (tap * tiles.siteTiles + siteTile) * kTileSites;
    int64_t channel = (int64_t(slab) * kSlabPieces + getPiece()) * kLength;
    if (slab == 0) {
#pragma unroll
      for (int i = 0; i < kRows; ++i)
        neighbours[i] = table[getRow(i)];
    }
    // A piece lies along the input channels if the kernel is read as its
    // adjoint.
    if (int thread = int(threadIdx.x); thread < Target::kWeightPieces) {
      int row = kAdjoint
                    ? firstColumn + getRow(0)
                    : slab * kSlabPieces * kLength + thread / kColumnThreads;
      weight = tiles.weights.matrix.load(
          tiles.weights.getRow(tap, row), group,
          kAdjoint ? channel : firstColumn + thread % kColumnThreads * kLength);
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      inputs[i] = tiles.from.load(neighbours[i], group, channel);
  }

  __device__ __forceinline__ void store(Target &target) const {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      target.inputs[getRow(i)][getPiece()] = inputs[i];
      if (getPiece() == 0)
        target.neighbours[getRow(i)] = neighbours[i];
    }
    if (threadIdx.x >= Target::kWeightPieces)
      return;
    if constexpr (kAdjoint) {
#pragma unroll
      for (int i = 0; i < kLength; ++i)
        target
            .weights[(getPiece() * kLength + i) * kColumnThreads +
                     getRow(0) / kLength]
            .at[getRow(0) % kLength] = weight.at[i];
    } else {
      target.weights[threadIdx.x] = weight;
    }
  }

private:
  using Piece = typename Target::Piece;
  static constexpr int kLength = kFullVector<T>;
  static constexpr int kRows = kTileSites * kSlabPieces / kBlockSize;

  __device__ static int getPiece() { return int(threadIdx.x) % kSlabPieces; }
  __device__ static int getRow(int i) {
    return (int(threadIdx.x) + i * kBlockSize) / kSlabPieces;
  }

  int32_t neighbours[kRows] = {};
  Piece inputs[kRows] = {}, weight = {};
};

template <typename T, int kColumnThreads, bool kAdjoint>
__global__ void __launch_bounds__(kBlockSize, 2)
    implicitGemmKernel(Tiles<T> tiles) {
  using Piece = typename Channels<T>::Piece;
  constexpr int kLength = kFullVector<T>;
  constexpr int kRowThreads = kBlockSize / kColumnThreads;
  constexpr int kRows = kTileSites / kRowThreads;
  auto &slabs = getShared<Slab<T, kColumnThreads>[2]>();
  int column = int(threadIdx.x) % kColumnThreads;
  int firstRow = int(threadIdx.x) / kColumnThreads;
  // The column tiles of one site tile run together and share its gathers.
  unsigned columnTiles = gridDim.x / unsigned(tiles.siteTiles);
  unsigned siteTile = blockIdx.x / columnTiles;
  unsigned columnTile = blockIdx.x % columnTiles;
  unsigned group = columnTile / tiles.tilesPerGroup;
  int firstColumn =
      int(columnTile % tiles.tilesPerGroup) * kColumnThreads * kLength;

  typename Channels<T>::Sums sums[kRows] = {};
  SlabLoader<T, kColumnThreads, kAdjoint> loader;
  const int32_t *nextTap = tiles.liveTaps + siteTile * int64_t(tiles.taps + 1);
  int tap = *nextTap++, slab = 0;
  if (tap >= 0)
    loader.load(tiles, siteTile, firstColumn, group, tap, slab);
  // With two buffers, one barrier a slab is enough.
  for (int buffer = 0; tap >= 0; buffer ^= 1) {
    Slab<T, kColumnThreads> &current = slabs[buffer];
    loader.store(current);
    __syncthreads();
    if (++slab == tiles.slabs) {
      slab = 0;
      tap = *nextTap++;
    }
    if (tap >= 0)
      loader.load(tiles, siteTile, firstColumn, group, tap, slab);

    bool present[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      present[i] = current.neighbours[firstRow + i * kRowThreads] >= 0;
    // Two pieces at a time give each branch enough work to hide its loads.
#pragma unroll 1
    for (int piece = 0; piece < kSlabPieces; piece += 2) {
      Piece weights[2 * kLength];
#pragma unroll
      for (int k = 0; k < 2 * kLength; ++k)
        weights[k] =
            current.weights[(piece * kLength + k) * kColumnThreads + column];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (!present[i])
          continue;
        const Piece *row = current.inputs[firstRow + i * kRowThreads] + piece;
        Piece inputs[2] = {row[0], row[1]};
#pragma unroll
        for (int k = 0; k < 2 * kLength; ++k)
          sums[i].addScaled(inputs[k / kLength].at[k % kLength], weights[k]);
      }
    }
  }

  int channel = firstColumn + column * kLength;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    int64_t position =
        int64_t(siteTile) * kTileSites + firstRow + i * kRowThreads;
    if (position < tiles.numSites)
      tiles.to.store(sums[i], tiles.sites[position], group, channel);
  }
}

template <typename T, int kColumnThreads>
void convolveInTiles(Stream &stream, const TilePlan &plan, Channels<T> from,
                     Channels<T> to, Weights<T> weights) {
  constexpr int64_t kDepth = kSlabPieces * kFullVector<T>;
  constexpr int64_t kColumns = kColumnThreads * kFullVector<T>;
  int64_t taps = plan.table.getSize(0), slabs = divideUp(from.width, kDepth);
  int64_t tilesPerGroup = divideUp(to.width, kColumns);
  int64_t columnTiles = to.stride / to.width * tilesPerGroup;
  Tiles<T> tiles{from,
                 to,
                 weights,
                 plan.sites.get(),
                 plan.table.get(),
                 plan.liveTaps.get(),
                 plan.sites.getSize(0),
                 plan.liveTaps.getSize(0),
                 int(taps),
                 int(slabs),
                 int(tilesPerGroup)};
  launch<Slab<T, kColumnThreads>[2]>(
      stream, tiles.siteTiles * columnTiles,
      weights.adjoint ? implicitGemmKernel<T, kColumnThreads, true>
                      : implicitGemmKernel<T, kColumnThreads, false>,
      tiles);
}

/// A thread for each output.
template <typename T>
void convolveDirectly(Stream &stream, DirectConv<T> conv) {
  forEach(stream, conv.sites * conv.stride,
          [=] __device__(int64_t i) { conv.to.store(i, conv.compute(i)); });
}

} // namespace

static Buffer sparseConv(CudaDevice &device, const SparseConvArgs &args) {
  Stream &stream = device.getStream();
  int64_t groups = args.groups;
  const Neighbours &neighbours = getNeighbours(args.rulebook);
  bool reversed = args.reversed && !mirrorsTaps(args);
  const Array<int32_t> &table = neighbours.getTable(stream, reversed);
  Buffer result = stream.allocate(
      getProductElement(args.x, args.widens),
      {table.getSize(1), args.adjoint ? args.kernel.getSize(3) * groups
                                      : args.kernel.getSize(4)});
  if (result.getNumElements() == 0)
    return result;
  SgradElement element = args.x.getElement();
  if (isTooNarrowForTiles(args.x, result, groups)) {
    dispatchAnyFloat(element, [&](auto zero) {
      convolveDirectly(stream, DirectConv<decltype(zero)>(args, table, result));
    });
    return result;
  }
  const auto &plan = stream.memoize<TilePlan>(
      neighbours, {reversed}, [&] { return planTiles(stream, table); });
  if (stream.usesTensorCores(element)) {
    convolveOnTensorCores(stream, args, table, plan, result);
    return result;
  }
  dispatchFloat(element, [&](auto zero) {
    using T = decltype(zero);
    Channels<T> from(args.x, groups), to(result, groups);
    Weights<T> weights(args);
    int threads = to.chooseThreads();
    (threads == 4   ? convolveInTiles<T, 4>
     : threads == 8 ? convolveInTiles<T, 8>
                    : convolveInTiles<T, 16>)(stream, plan, from, to, weights);
  });
  return result;
}

static const RegisterKernels<sparseConv> registration;

} // namespace sgrad::runtime::cuda
