//===- SparseConv.cpp - Sparse convolution and its data gradient ----------===//
//
// A task owns a tile of the result's rows, small enough for its L2 cache, and
// adds the taps to it in order. The micro-kernel reads x and updates the tile
// through row pointers, so only the weights are ever copied.
//
//===----------------------------------------------------------------------===//

#include "SparseGrad/Runtime/Kernels/SparseConv.h"
#include "CPURulebook.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Conv/SparseConv.cpp"
#include <hwy/foreach_target.h>

#include "CPU/Device/Simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
class Convolution {
  using A = Accumulator<T>;

public:
  Convolution(CPUDevice &device, const std::vector<TapPairs> &taps,
              const Buffer &x, int64_t groups, const Buffer &result)
      : device(device), taps(taps), x(x.getData<T>()),
        result(result.getData<T>()), numRows(result.getSize(0)), groups(groups),
        in(x.getSize(1) / groups), out(result.getSize(1) / groups),
        isDepthwise(in == 1 && out == 1),
        paddedOut(isDepthwise ? 1 : divideCeil(out, kWidth) * kWidth) {}

  void run(const T *kernel, bool adjoint) {
    depthwiseWeights = kernel;
    if (!isDepthwise)
      packed = pack(kernel, adjoint);

    int64_t tileRows =
        std::clamp<int64_t>(kTileBytes / (groups * paddedOut * sizeof(A)),
                            kMinTileRows, kMaxTileRows);
    int64_t threads = device.getNumThreads();
    int64_t tiles = divideCeil(numRows, tileRows * threads) * threads;
    tileRows = std::max(divideCeil(numRows, tiles), kMinTileRows);
    double work = (double(countPairs(taps)) * in + numRows) * groups * out;
    device.parallelFor(divideCeil(numRows, tileRows), work,
                       [&](int64_t begin, int64_t end) {
                         runTiles(begin * tileRows,
                                  std::min(end * tileRows, numRows), tileRows);
                       });
  }

private:
  using D = hn::ScalableTag<A>;
  static constexpr int64_t kWidth = kLanes<D>;
  /// The micro-kernel's sums fill three quarters of the registers.
  static constexpr int64_t kRows = 6, kMaxVectors = kRegisters / 8;
  /// The rows of x for this many pairs stay in L1 while the panels pass.
  static constexpr int64_t kBlockPairs = 4 * kRows;
  static constexpr int64_t kTileBytes = 256 << 10;
  static constexpr int64_t kMinTileRows = 64, kMaxTileRows = 2048;

  /// In vectors, of the panel that starts at output channel `start`.
  int64_t getPanelVectors(int64_t start) const {
    int64_t left = (paddedOut - start) / kWidth;
    return left >= kMaxVectors ? kMaxVectors : std::min<int64_t>(left, 2);
  }

  /// As [tap, group, panel, input channel, the panel's output channels].
  Array<A> pack(const T *kernel, bool adjoint) {
    int64_t matrices = int64_t(taps.size()) * groups, size = in * paddedOut;
    auto panels = device.allocateArray<A>(checkedProduct(matrices, size));
    int64_t inStride = adjoint ? 1 : groups * out;
    int64_t outStride = adjoint ? groups * in : 1;
    device.forEach(matrices, 2.0 * size, [&](int64_t matrix) {
      const T *from = kernel + matrix / groups * groups * in * out +
                      matrix % groups * (adjoint ? in : out);
      A *to = &panels[matrix * size];
      for (int64_t start = 0, end; start < paddedOut; start = end) {
        end = start + getPanelVectors(start) * kWidth;
        for (int64_t c = 0; c < in; ++c)
          for (int64_t o = start; o < end; ++o)
            *to++ = o < out ? from[c * inStride + o * outStride] : 0;
      }
    });
    return panels;
  }

  void runTiles(int64_t begin, int64_t end, int64_t tileRows) {
    int64_t stride = groups * paddedOut;
    Array<A> padded;
    if (paddedOut != out || !std::is_same_v<A, T>)
      padded = device.allocateArray<A>(tileRows * stride);
    std::vector<int64_t> cursors(taps.size());
    std::transform(
        taps.begin(), taps.end(), cursors.begin(), [=](const TapPairs &tap) {
          return std::lower_bound(tap.to, tap.to + tap.count, begin) - tap.to;
        });

    // A tap that reaches every row goes first, and saves clearing the tile.
    size_t fullTap = std::find_if(taps.begin(), taps.end(),
                                  [&](const TapPairs &tap) {
                                    return !isDepthwise && tap.count == numRows;
                                  }) -
                     taps.begin();

    for (int64_t first = begin; first < end; first += tileRows) {
      int64_t rows = std::min(tileRows, end - first);
      Tile tile{padded ? padded.data()
                       : reinterpret_cast<A *>(result) + first * stride,
                first, stride,
                /*isBlank=*/fullTap < taps.size()};
      if (!tile.isBlank)
        std::fill_n(tile.data, rows * stride, A(0));
      auto add = [&](size_t tap) {
        int64_t &cursor = cursors[tap];
        const int32_t *to = taps[tap].to + cursor;
        const int32_t *limit = to + std::min(rows, taps[tap].count - cursor);
        TapPairs pairs{taps[tap].from + cursor, to,
                       std::lower_bound(to, limit, first + rows) - to};
        cursor += pairs.count;
        if (isDepthwise)
          addDepthwise(pairs, depthwiseWeights + tap * groups, tile);
        else
          addTap(pairs, packed.data() + tap * stride * in, tile);
      };
      if (tile.isBlank)
        add(fullTap);
      tile.isBlank = false;
      for (size_t tap = 0; tap < taps.size(); ++tap)
        if (tap != fullTap)
          add(tap);
      for (int64_t i = 0; padded && i < rows * groups; ++i)
        std::copy_n(&padded[i * paddedOut], out,
                    result + (first * groups + i) * out);
    }
  }

  struct Tile {
    A *data;
    int64_t firstRow, stride;
    /// Whether it has yet to be written.
    bool isBlank;
  };

  /// One group's channels of the rows of x.
  struct Features {
    const T *data;
    int64_t stride, count;
  };

  void addDepthwise(TapPairs pairs, const T *__restrict weight,
                    Tile tile) const {
    for (int64_t i = 0, size = groups; i < pairs.count; ++i) {
      const T *__restrict from = x + pairs.from[i] * size;
      A *__restrict to = tile.data + (pairs.to[i] - tile.firstRow) * size;
      for (int64_t c = 0; c < size; ++c)
        to[c] += A(from[c]) * weight[c];
    }
  }

  void addTap(TapPairs pairs, const A *matrices, Tile tile) const {
    // With one panel there is nothing to block for.
    bool isNarrow = groups == 1 && paddedOut <= 2 * kWidth;
    int64_t step = isNarrow ? pairs.count : kBlockPairs;
    for (int64_t begin = 0; begin < pairs.count; begin += step) {
      int64_t end = std::min(begin + step, pairs.count);
      for (int64_t group = 0; group < groups; ++group) {
        for (int64_t start = 0; start < paddedOut;) {
          int64_t column = group * paddedOut + start;
          int64_t vectors = getPanelVectors(start);
          auto add = vectors == 1   ? addPanel<1>
                     : vectors == 2 ? addPanel<2>
                                    : addPanel<kMaxVectors>;
          Tile part = tile;
          part.data += column;
          add(pairs, begin, end, {x + group * in, groups * in, in},
              start * in / paddedOut, matrices + column * in, part);
          start += vectors * kWidth;
        }
      }
    }
  }

  /// Each panel prefetches its share of the next block's rows, from channel
  /// `upcoming` on.
  template <int kVectors>
  HWY_NOINLINE static void addPanel(TapPairs pairs, int64_t begin, int64_t end,
                                    Features x, int64_t upcoming,
                                    const A *panel, Tile tile) {
    const int32_t *from = pairs.from, *to = pairs.to;
    for (; begin + kRows <= end; begin += kRows) {
      if (begin + kBlockPairs + kRows <= pairs.count) {
        SGRAD_UNROLL
        for (int64_t r = 0; r < kRows; ++r)
          __builtin_prefetch(x.data + upcoming +
                             from[begin + kBlockPairs + r] * x.stride);
      }
      addRows<kRows, kVectors>(from + begin, to + begin, x, panel, tile);
    }
    if (begin + 3 <= end) {
      addRows<3, kVectors>(from + begin, to + begin, x, panel, tile);
      begin += 3;
    }
    for (; begin < end; ++begin)
      addRows<1, kVectors>(from + begin, to + begin, x, panel, tile);
  }

  template <int kCount, int kVectors>
  HWY_INLINE static void addRows(const int32_t *from, const int32_t *to,
                                 Features x, const A *panel, Tile tile) {
    D d;
    const T *rows[kCount];
    A *targets[kCount];
    hn::Vec<D> sums[kCount][kVectors];
    SGRAD_UNROLL
    for (int r = 0; r < kCount; ++r) {
      rows[r] = x.data + from[r] * x.stride;
      targets[r] = tile.data + (to[r] - tile.firstRow) * tile.stride;
      __builtin_prefetch(targets[r]);
      SGRAD_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[r][v] = hn::Zero(d);
    }
#pragma GCC unroll 2
    for (int64_t c = 0; c < x.count; ++c, panel += kVectors * kWidth) {
      hn::Vec<D> weight[kVectors];
      SGRAD_UNROLL
      for (int v = 0; v < kVectors; ++v)
        weight[v] = hn::LoadU(d, panel + v * kWidth);
      SGRAD_UNROLL
      for (int r = 0; r < kCount; ++r) {
        auto feature = hn::Set(d, A(rows[r][c]));
        SGRAD_UNROLL
        for (int v = 0; v < kVectors; ++v)
          sums[r][v] = hn::MulAdd(feature, weight[v], sums[r][v]);
      }
    }
    SGRAD_UNROLL
    for (int r = 0; r < kCount; ++r) {
      SGRAD_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        A *at = targets[r] + v * kWidth;
        hn::StoreU(tile.isBlank ? sums[r][v]
                                : hn::Add(sums[r][v], hn::LoadU(d, at)),
                   d, at);
      }
    }
  }

  CPUDevice &device;
  const std::vector<TapPairs> &taps;
  const T *x;
  T *result;
  /// `in` and `out` count the channels of one group.
  const int64_t numRows, groups, in, out;
  const bool isDepthwise;
  const int64_t paddedOut;
  const T *depthwiseWeights = nullptr;
  Array<A> packed;
};

void convolve(CPUDevice &device, const std::vector<TapPairs> &taps,
              const Buffer &x, const Buffer &kernel, int64_t groups,
              bool adjoint, const Buffer &result) {
  dispatchFloat(x.getElement(), [&](auto zero) {
    using T = decltype(zero);
    Convolution<T>(device, taps, x, groups, result)
        .run(kernel.getData<T>(), adjoint);
  });
}

} // namespace
} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(convolve);

static Buffer sparseConv(CPUDevice &device, const SparseConvArgs &args) {
  std::vector<TapPairs> taps = getTaps(args.rulebook, args.reversed);
  Buffer result = device.allocate(
      args.x.getElement(),
      {(args.reversed ? args.rulebook.input : args.rulebook.output)
           ->getNumEntries(),
       args.adjoint ? args.kernel.getSize(3) * args.groups
                    : args.kernel.getSize(4)});
  auto run = HWY_DYNAMIC_DISPATCH(convolve);
  if (result.getNumElements())
    run(device, taps, args.x, args.kernel, args.groups, args.adjoint, result);
  return result;
}

static const RegisterKernels<sparseConv> registration;

} // namespace sgrad::runtime::cpu
#endif
