//===- SparseConv.cuh - What the sparse convolutions share ------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_CONV_SPARSECONV_CUH
#define SPARSEGRAD_RUNTIME_CUDA_CONV_SPARSECONV_CUH

#include "Channels.cuh"
#include "SparseGrad/Runtime/Kernels/SparseConv.h"

namespace sgrad::runtime::cuda {

constexpr int kTileSites = 128;

struct TilePlan {
  /// The output site at each sorted position.
  Array<int32_t> sites;
  /// [taps, tiles * kTileSites]: the neighbours' table, by sorted position.
  Array<int32_t> table;
  /// [tiles, taps + 1]: the taps that a tile uses, and then -1.
  Array<int32_t> liveTaps;
};

/// Whether `args` reads the rulebook backwards by reading its taps backwards.
/// The taps of a submanifold window come in opposite pairs.
inline bool mirrorsTaps(const SparseConvArgs &args) {
  return args.reversed && args.rulebook.window.submanifold;
}

/// Reads a kernel, or the adjoint of one, as [tap, group, from, to].
template <typename T>
struct Weights {
  explicit Weights(const SparseConvArgs &args)
      : matrix(args.kernel.reshape(
                   {args.kernel.getNumElements(0, 4), args.kernel.getSize(4)}),
               args.groups),
        height(int(args.kernel.getSize(3))),
        mirror(mirrorsTaps(args) ? int(args.kernel.getNumElements(0, 3)) - 1
                                 : 0),
        adjoint(args.adjoint) {}

  /// Where a tap's row `own` is in `matrix`, or -1 beyond the last.
  __device__ int32_t getRow(int tap, int64_t own) const {
    return own < height ? (mirror ? mirror - tap : tap) * height + int(own)
                        : -1;
  }
  __device__ T at(int tap, int64_t group, int64_t from, int64_t to) const {
    return matrix.data[getRow(tap, adjoint ? to : from) * matrix.stride +
                       group * matrix.width + (adjoint ? from : to)];
  }

  /// The rows of one tap after another, `height` of each.
  Channels<T> matrix;
  int height, mirror;
  bool adjoint;
};

/// The convolution by its definition, one output at a time.
template <typename T>
struct DirectConv {
  DirectConv(const SparseConvArgs &args, const Array<int32_t> &table,
             const Buffer &result)
      : from(args.x, args.groups), to(result), stride(result.getSize(1)),
        width(stride / args.groups), weights(args), table(table.get()),
        taps(table.getSize(0)), sites(table.getSize(1)) {}

  /// The output at `position` of the result.
  __device__ Accumulator<T> compute(int64_t position) const {
    int64_t site = position / stride, column = position % width;
    int64_t group = position % stride / width;
    Accumulator<T> sum = 0;
    for (int tap = 0; tap < taps; ++tap) {
      int32_t neighbour = table[tap * sites + site];
      for (int64_t c = 0; neighbour >= 0 && c < from.width; ++c)
        sum +=
            Accumulator<T>(
                from.data[neighbour * from.stride + group * from.width + c]) *
            weights.at(tap, group, c, column);
    }
    return sum;
  }

  Channels<T> from;
  Output<T> to;
  /// Of the result, and of one of its groups.
  int64_t stride, width;
  Weights<T> weights;
  const int32_t *table;
  int64_t taps, sites;
};

void convolveOnTensorCores(Stream &stream, const SparseConvArgs &args,
                           const Array<int32_t> &table, const TilePlan &plan,
                           const Buffer &result);

/// Each tap's pairs, cut into chunks of one length. Only the GPU knows how many
/// pairs there are, so each thread works out the chunks.
struct PairChunks {
  /// The logarithm of the least length.
  static constexpr int kShortest = 8;

  struct Range {
    int64_t begin, end;
  };

  /// Empty beyond the last chunk.
  __device__ Range getPairs(int64_t chunk) const {
    int shift = getShift();
    for (int tap = 0; tap < taps; ++tap) {
      int64_t begin = tapOffsets[tap] + (chunk << shift);
      if (begin < tapOffsets[tap + 1])
        return {begin,
                least(begin + (int64_t(1) << shift), tapOffsets[tap + 1])};
      chunk -= countChunks(tap, shift);
    }
    return {0, 0};
  }
  __device__ Range getChunks(int tap) const {
    int shift = getShift();
    int64_t begin = 0;
    for (int before = 0; before < tap; ++before)
      begin += countChunks(before, shift);
    return {begin, begin + countChunks(tap, shift)};
  }
  __device__ int getShift() const {
    int shift = kShortest;
    while (tapOffsets[taps] > (count - taps) << shift)
      ++shift;
    return shift;
  }
  __device__ int64_t countChunks(int tap, int shift) const {
    return ((tapOffsets[tap + 1] - tapOffsets[tap] - 1) >> shift) + 1;
  }

  const int32_t *xSites, *cotangentSites;
  const int64_t *tapOffsets;
  int taps;
  /// The most chunks that there may be. It exceeds `taps`.
  int64_t count;
};

/// The side of the square of channels that one block of the next takes.
constexpr int kTensorTile = 64;

/// Sums each chunk's outer products into `partials`, which is [chunks, x's
/// channels in a group, the cotangent's channels].
void multiplyPairsOnTensorCores(Stream &stream,
                                const SparseConvKernelGradArgs &args,
                                const PairChunks &chunks, float *partials);

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_CONV_SPARSECONV_CUH
