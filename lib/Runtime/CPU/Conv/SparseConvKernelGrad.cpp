//===- SparseConvKernelGrad.cpp - The gradient of the weights -------------===//
//
// The rulebook lists, for each tap of the window, the pairs of input and output
// rows that it joins. A task sums the outer products of a *run* of consecutive
// pairs of one tap. It multiplies a block of rows at a time in registers, wide
// ones from a packed copy, and meanwhile prefetches the next block. The runs
// follow from the rulebook alone, and their sums are added in order, in f64.
//
//===----------------------------------------------------------------------===//

#include "CPURulebook.h"
#include "SparseGrad/Runtime/Kernels/SparseConv.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Conv/SparseConvKernelGrad.cpp"
#include <hwy/foreach_target.h>

#include "CPU/Device/Simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
class KernelGradient {
  using A = Accumulator<T>;

public:
  KernelGradient(CPUDevice &device, const Buffer &x, const Buffer &cotangent,
                 int64_t groups)
      : device(device), x(x.getData<T>()), cotangent(cotangent.getData<T>()),
        groups(groups), in(x.getSize(1) / groups),
        out(cotangent.getSize(1) / groups), isDepthwise(in == 1 && out == 1),
        paddedIn(isDepthwise ? 1 : divideCeil(in, kInPanel) * kInPanel),
        paddedOut(isDepthwise ? 1 : divideCeil(out, kOutPanel) * kOutPanel) {}

  void run(const std::vector<TapPairs> &taps, T *result) {
    int64_t numPairs = countPairs(taps);
    int64_t runPairs = std::max(kMinRunPairs, divideCeil(numPairs, kMaxRuns));
    std::vector<TapPairs> runs;
    std::vector<int64_t> firstRuns{0};
    for (const TapPairs &tap : taps) {
      for (int64_t i = 0; i < tap.count; i += runPairs)
        runs.push_back(
            {tap.from + i, tap.to + i, std::min(runPairs, tap.count - i)});
      firstRuns.push_back(runs.size());
    }

    // Each run's sums are [groups, paddedIn, paddedOut].
    int64_t size = groups * paddedIn * paddedOut, numRuns = runs.size();
    auto partials = device.allocateArray<A>(checkedProduct(numRuns, size));
    device.parallelFor(
        numRuns, double(numPairs) * size, [&](int64_t begin, int64_t end) {
          auto scratch = device.allocateArray<A>(
              isDepthwise ? groups : kBlockPairs * (paddedIn + paddedOut));
          for (int64_t i = begin; i < end; ++i)
            sumRun(runs[i], scratch.data(), &partials[i * size]);
        });
    auto joinRows = [&](int64_t begin, int64_t end) {
      std::vector<double> totals(out);
      for (int64_t row = begin; row < end; ++row) {
        int64_t group = row % groups, c = row / groups % in;
        int64_t tap = row / groups / in;
        std::fill(totals.begin(), totals.end(), 0);
        for (int64_t i = firstRuns[tap]; i < firstRuns[tap + 1]; ++i) {
          const A *sums =
              &partials[i * size + (group * paddedIn + c) * paddedOut];
          for (int64_t o = 0; o < out; ++o)
            totals[o] += sums[o];
        }
        std::copy(totals.begin(), totals.end(), result + row * out);
      }
    };
    device.parallelFor(taps.size() * in * groups, partials.size(), joinRows);
  }

private:
  using D = hn::ScalableTag<A>;
  static constexpr int64_t kWidth = kLanes<D>;
  static constexpr int64_t kInPanel = 16, kOutPanel = 2 * kWidth;
  static constexpr int64_t kBlockPairs = 64;
  static constexpr int64_t kMinRunPairs = 2048, kMaxRuns = 48;

  void sumRun(TapPairs pairs, A *scratch, A *sums) const {
    std::fill_n(sums, groups * paddedIn * paddedOut, A(0));
    for (int64_t i = 0; i < pairs.count; i += kBlockPairs) {
      TapPairs block{pairs.from + i, pairs.to + i,
                     std::min(kBlockPairs, pairs.count - i)};
      int64_t ahead = std::min(kBlockPairs, pairs.count - i - block.count);
      if (isDepthwise)
        addDepthwise(block, scratch, sums);
      else
        for (int64_t group = 0; group < groups; ++group)
          addBlock(block, ahead, group, scratch, sums);
    }
  }

  void addDepthwise(TapPairs block, A *__restrict scratch, A *sums) const {
    const int64_t size = groups;
    std::fill_n(scratch, size, A(0));
    for (int64_t i = 0; i < block.count; ++i) {
      const T *from = x + block.from[i] * size;
      const T *to = cotangent + block.to[i] * size;
      for (int64_t c = 0; c < size; ++c)
        scratch[c] += A(from[c]) * to[c];
    }
    for (int64_t c = 0; c < size; ++c)
      sums[c] += scratch[c];
  }

  /// Some channels of the rows that `indices` lists.
  struct Rows {
    const T *data;
    const int32_t *indices;
    int64_t stride;

    const T *operator[](int64_t i) const { return data + indices[i] * stride; }
    Rows from(int64_t channel, int64_t pair = 0) const {
      return {data + channel, indices + pair, stride};
    }
  };

  /// A copy of a block's rows, as `pack` lays them out.
  template <int64_t kPanel>
  struct Panels {
    const A *data;

    const A *operator[](int64_t i) const { return data + i * kPanel; }
    Panels from(int64_t channel) const {
      return {data + channel / kPanel * kPanel * kBlockPairs +
              channel % kPanel};
    }
  };

  /// Every `period`-th of `rows`, from the `first`. A burst would be dropped.
  struct Prefetches {
    Rows rows;
    int64_t first, period;
  };

  /// The pairs `ahead` places on are those to prefetch.
  void addBlock(TapPairs block, int64_t ahead, int64_t group, A *scratch,
                A *sums) const {
    Rows left{x + group * in, block.from, groups * in};
    Rows right{cotangent + group * out, block.to, groups * out};
    auto multiply = [&](auto a, auto b) SGRAD_INLINE_LAMBDA {
      for (int64_t o = 0; o < out; o += kOutPanel) {
        for (int64_t c = 0; c < in; c += kInPanel) {
          A *to = sums + (group * paddedIn + c) * paddedOut + o;
          // The products with a panel take turns to prefetch its next rows.
          addProducts<6>(
              a.from(c), b.from(o), block.count, to,
              {right.from(o, ahead), c / kInPanel, paddedIn / kInPanel});
          if (c + 6 < in)
            addProducts<5>(
                a.from(c + 6), b.from(o), block.count, to + 6 * paddedOut,
                {left.from(c, ahead), o / kOutPanel, paddedOut / kOutPanel});
          if (c + 11 < in)
            addProducts<5>(a.from(c + 11), b.from(o), block.count,
                           to + 11 * paddedOut, {});
        }
      }
    };
    // Narrow rows that need no padding are read too seldom to repay a copy.
    if (in == paddedIn && out == paddedOut && in + out <= 2 * kInPanel)
      return multiply(left, right);
    A *leftPanels = scratch, *rightPanels = scratch + kBlockPairs * paddedIn;
    pack<kInPanel>(left, block.count, in, leftPanels);
    pack<kOutPanel>(right, block.count, out, rightPanels);
    multiply(Panels<kInPanel>{leftPanels}, Panels<kOutPanel>{rightPanels});
  }

  /// As [panel, pair, channel], padded with zeros.
  template <int64_t kPanel>
  static void pack(Rows rows, int64_t count, int64_t channels, A *panels) {
    D d;
    int64_t whole = channels / kPanel * kPanel;
    for (int64_t i = 0; i < count; ++i) {
      const T *row = rows[i];
      A *to = panels + i * kPanel;
      for (int64_t c = 0; c < whole; c += kPanel, to += kBlockPairs * kPanel) {
        SGRAD_UNROLL
        for (int64_t j = 0; j < kPanel; j += kWidth)
          hn::StoreU(loadWidened(d, row + c + j), d, to + j);
      }
      if (whole < channels) {
        SGRAD_UNROLL
        for (int64_t j = 0; j < kPanel; ++j)
          to[j] = whole + j < channels ? row[whole + j] : 0;
      }
    }
  }

  template <int kCount, typename Left, typename Right>
  HWY_NOINLINE void addProducts(Left left, Right right, int64_t pairs, A *to,
                                const Prefetches &next) const {
    D d;
    hn::Vec<D> sums[kCount][2];
    SGRAD_UNROLL
    for (auto &sum : sums)
      sum[0] = sum[1] = hn::Zero(d);
    auto addPair = [&](int64_t i) SGRAD_INLINE_LAMBDA {
      const auto *a = left[i];
      const auto *b = right[i];
      auto low = loadWidened(d, b), high = loadWidened(d, b + kWidth);
      SGRAD_UNROLL
      for (int r = 0; r < kCount; ++r) {
        auto feature = hn::Set(d, A(a[r]));
        sums[r][0] = hn::MulAdd(feature, low, sums[r][0]);
        sums[r][1] = hn::MulAdd(feature, high, sums[r][1]);
      }
    };
    auto prefetch = [rows = next.rows](int64_t i) SGRAD_INLINE_LAMBDA {
      __builtin_prefetch(rows[i], /*rw=*/0, /*locality=*/2);
    };
    if (next.period == 1) {
      for (int64_t i = 0; i < pairs; ++i) {
        prefetch(i);
        addPair(i);
      }
    } else {
      for (int64_t i = 0, due = next.period ? next.first : pairs; i < pairs;
           ++i) {
        if (i == due) {
          prefetch(i);
          due += next.period;
        }
        addPair(i);
      }
    }
    const int64_t stride = paddedOut;
    SGRAD_UNROLL
    for (int r = 0; r < kCount; ++r) {
      SGRAD_UNROLL
      for (int v = 0; v < 2; ++v) {
        A *at = to + r * stride + v * kWidth;
        hn::StoreU(hn::Add(hn::LoadU(d, at), sums[r][v]), d, at);
      }
    }
  }

  CPUDevice &device;
  const T *x, *cotangent;
  /// `in` and `out` count the channels of one group.
  const int64_t groups, in, out;
  const bool isDepthwise;
  const int64_t paddedIn, paddedOut;
};

void sumOuterProducts(CPUDevice &device, const std::vector<TapPairs> &taps,
                      const Buffer &x, const Buffer &cotangent, int64_t groups,
                      const Buffer &result) {
  dispatchFloat(x.getElement(), [&](auto zero) {
    using T = decltype(zero);
    KernelGradient<T>(device, x, cotangent, groups)
        .run(taps, result.getData<T>());
  });
}

} // namespace
} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(sumOuterProducts);

static Buffer sparseConvKernelGrad(CPUDevice &device,
                                   const SparseConvKernelGradArgs &args) {
  auto [depth, height, width] = args.rulebook.window.size;
  Buffer result =
      device.allocate(args.x.getElement(),
                      {depth, height, width, args.x.getSize(1) / args.groups,
                       args.cotangent.getSize(1)});
  auto run = HWY_DYNAMIC_DISPATCH(sumOuterProducts);
  if (result.getNumElements())
    run(device, getTaps(args.rulebook, args.reversed), args.x, args.cotangent,
        args.groups, result);
  return result;
}

static const RegisterKernels<sparseConvKernelGrad> registration;

} // namespace sgrad::runtime::cpu
#endif
