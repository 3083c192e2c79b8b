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

#include "Channels.cuh"
#include "CudaDevice.h"
#include "CudaRulebook.h"
#include "Primitives.h"
#include "SparseGrad/Runtime/Kernels/SparseConv.h"

namespace sgrad::runtime::cuda {
namespace {

constexpr int kTileSites = 128;
/// The vectors of input channels in a slab.
constexpr int kSlabPieces = 4;

struct TilePlan {
  /// The output site at each sorted position.
  Array<int32_t> sites;
  /// [taps, tiles * kTileSites]: the neighbours' table, by sorted position.
  Array<int32_t> table;
  /// [tiles, taps + 1]: the taps that a tile uses, and then -1.
  Array<int32_t> liveTaps;
};

TilePlan planTiles(Stream &stream, const Array<int32_t> &table) {
  int64_t taps = table.getSize(0), sites = table.getSize(1);
  int64_t tiles = divideUp(sites, kTileSites), padded = tiles * kTileSites;
  TilePlan plan{iota<int32_t>(stream, sites),
                stream.allocate<int32_t>({taps, padded}),
                stream.allocate<int32_t>({tiles, taps + 1})};
  const int32_t *found = table.get();
  Array<uint64_t> masks = stream.allocate<uint64_t>({sites});
  uint64_t *mask = masks.get();
  int bits = int(least<int64_t>(taps, 32));
  forEach(stream, sites, [=] __device__(int64_t site) {
    uint64_t used = 0;
    for (int64_t tap = 0; tap < taps; ++tap)
      if (found[tap * sites + site] >= 0)
        used |= uint64_t(1) << (tap * bits / taps);
    // Neighbouring ranks in the Gray code differ by one tap.
    for (int shift = 1; shift < 32; shift *= 2)
      used ^= used >> shift;
    mask[site] = used;
  });
  sortPairs(stream, masks, plan.sites, bits);

  const int32_t *order = plan.sites.get();
  int32_t *sorted = plan.table.get(), *live = plan.liveTaps.get();
  forEach(stream, taps * padded, [=] __device__(int64_t i) {
    int64_t tap = i / padded, position = i % padded;
    sorted[i] = position < sites ? found[tap * sites + order[position]] : -1;
  });
  forEach(stream, taps * tiles, [=] __device__(int64_t i) {
    int32_t highest = -1;
#pragma unroll 8
    for (int row = 0; row < kTileSites; ++row)
      highest = greatest(highest, sorted[i * kTileSites + row]);
    live[i % tiles * (taps + 1) + i / tiles] = highest;
  });
  forEach(stream, tiles, [=] __device__(int64_t tile) {
    int32_t *list = live + tile * (taps + 1);
    int32_t count = 0;
    for (int32_t tap = 0; tap < taps; ++tap)
      if (list[tap] >= 0)
        list[count++] = tap;
    list[count] = -1;
  });
  return plan;
}

/// Reads a kernel, or the adjoint of one, as [tap, group, from, to].
template <typename T>
struct Weights {
  __device__ T at(int64_t tap, int64_t group, int64_t from, int64_t to) const {
    return adjoint
               ? data[((tap * toWidth + to) * groups + group) * fromWidth +
                      from]
               : data[((tap * fromWidth + from) * groups + group) * toWidth +
                      to];
  }

  const T *data;
  int64_t groups, fromWidth, toWidth;
  bool adjoint;
};

template <typename T>
struct Tiles {
  Channels<T> from, to;
  /// [column tiles, taps, slabs], each as the block's `weights` below. The
  /// column tiles of all groups count together.
  const T *packed;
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
template <typename T, int kColumnThreads>
class SlabLoader {
public:
  using Target = Slab<T, kColumnThreads>;

  __device__ __forceinline__ void load(const Tiles<T> &tiles, int64_t siteTile,
                                       int64_t columnTile, int64_t group,
                                       int tap, int slab) {
    const int32_t *table =
        tiles.table + (tap * tiles.siteTiles + siteTile) * kTileSites;
    int64_t channel = (int64_t(slab) * kSlabPieces + getPiece()) * kLength;
    if (slab == 0) {
#pragma unroll
      for (int i = 0; i < kRows; ++i)
        neighbours[i] = table[getRow(i)];
    }
    if (threadIdx.x < Target::kWeightPieces) {
      int64_t index = (columnTile * tiles.taps + tap) * tiles.slabs + slab;
      weight =
          Piece::load(tiles.packed +
                      (index * Target::kWeightPieces + threadIdx.x) * kLength);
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
    if (threadIdx.x < Target::kWeightPieces)
      target.weights[threadIdx.x] = weight;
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

template <typename T, int kColumnThreads>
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

  typename Channels<T>::Sums sums[kRows] = {};
  SlabLoader<T, kColumnThreads> loader;
  const int32_t *nextTap = tiles.liveTaps + siteTile * int64_t(tiles.taps + 1);
  int tap = *nextTap++, slab = 0;
  if (tap >= 0)
    loader.load(tiles, siteTile, columnTile, group, tap, slab);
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
      loader.load(tiles, siteTile, columnTile, group, tap, slab);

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

  int64_t channel =
      (int64_t(columnTile % tiles.tilesPerGroup) * kColumnThreads + column) *
      kLength;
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
  int64_t columnTiles = weights.groups * tilesPerGroup;
  Array<T> packed =
      stream.allocate<T>({columnTiles, taps, slabs * kDepth, kColumns});
  T *out = packed.get();
  forEach(stream, packed.getNumElements(), [=] __device__(int64_t i) {
    int64_t row = i / kColumns % (slabs * kDepth);
    int64_t panel = i / kColumns / (slabs * kDepth), tile = panel / taps;
    int64_t column = tile % tilesPerGroup * kColumns + i % kColumns;
    out[i] = row < from.width && column < to.width
                 ? weights.at(panel % taps, tile / tilesPerGroup, row, column)
                 : 0;
  });
  Tiles<T> tiles{from,
                 to,
                 out,
                 plan.sites.get(),
                 plan.table.get(),
                 plan.liveTaps.get(),
                 plan.sites.getSize(0),
                 plan.liveTaps.getSize(0),
                 int(taps),
                 int(slabs),
                 int(tilesPerGroup)};
  launch<Slab<T, kColumnThreads>[2]>(stream, tiles.siteTiles * columnTiles,
                                     implicitGemmKernel<T, kColumnThreads>,
                                     tiles);
}

/// A thread for each output.
template <typename T>
void convolveDirectly(Stream &stream, const Array<int32_t> &table,
                      Channels<T> from, Channels<T> to, Weights<T> weights) {
  const int32_t *found = table.get();
  int64_t taps = table.getSize(0), sites = table.getSize(1);
  forEach(stream, sites * to.stride, [=] __device__(int64_t i) {
    int64_t site = i / to.stride, group = i % to.stride / to.width;
    int64_t column = i % to.width;
    Accumulator<T> sum = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      int32_t neighbour = found[tap * sites + site];
      for (int64_t c = 0; neighbour >= 0 && c < from.width; ++c)
        sum +=
            Accumulator<T>(
                from.data[neighbour * from.stride + group * from.width + c]) *
            weights.at(tap, group, c, column);
    }
    to.data[i] = T(sum);
  });
}

} // namespace

static Buffer sparseConv(CudaDevice &device, const SparseConvArgs &args) {
  Stream &stream = device.getStream();
  int64_t groups = args.groups;
  const Neighbours &neighbours = getNeighbours(args.rulebook);
  const Array<int32_t> &table = neighbours.getTable(stream, args.reversed);
  Buffer result = stream.allocate(
      args.x.getElement(),
      {table.getSize(1), args.adjoint ? args.kernel.getSize(3) * groups
                                      : args.kernel.getSize(4)});
  if (result.getNumElements() == 0)
    return result;
  dispatchFloat(args.x.getElement(), [&](auto zero) {
    using T = decltype(zero);
    Channels<T> from(args.x, groups), to(result, groups);
    Weights<T> weights{args.kernel.getData<T>(), groups, from.width, to.width,
                       args.adjoint};
    if (isTooNarrowForTiles(from, to))
      return convolveDirectly(stream, table, from, to, weights);
    const auto &plan = neighbours.memoize<TilePlan>(
        {args.reversed}, [&] { return planTiles(stream, table); });
    int threads = to.chooseThreads();
    (threads == 4   ? convolveInTiles<T, 4>
     : threads == 8 ? convolveInTiles<T, 8>
                    : convolveInTiles<T, 16>)(stream, plan, from, to, weights);
  });
  return result;
}

static const RegisterKernels<sparseConv> registration;

} // namespace sgrad::runtime::cuda
