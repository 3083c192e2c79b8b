//===- SpmmArgBest.cpp - The winning term of each row ---------------------===//

#include "CPU/Patterns/CompressedRows.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Products/SpmmArgBest.cpp"
#include <hwy/foreach_target.h>

#include "CPU/Device/Simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {
namespace {

/// Finds, for each of `width` features, which of the entries [begin, end) has
/// the largest `sign * values[entry * heads] * x[column * heads * width]`.
/// Gives that entry if `Out` is an integer, and otherwise its term, less the
/// sign.
template <typename T, typename Out>
struct Contest {
  using A = Accumulator<T>;
  static constexpr bool kGivesEntries = std::is_integral_v<Out>;

  /// Several vectors at a time hide the latency of comparing.
  template <int kVectors, typename D>
  void runStrip(D d, int64_t start) const {
    constexpr int64_t lanes = kLanes<D>, kAhead = 12;
    constexpr int64_t kLineVectors =
        std::max<int64_t>(64 / sizeof(T) / lanes, 1);
    hn::RebindToSigned<D> di;
    hn::Vec<D> best[kVectors];
    hn::Vec<decltype(di)> winner[kVectors];
    SGRAD_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      best[v] = hn::Set(d, -std::numeric_limits<A>::infinity());
      winner[v] = hn::Set(di, begin);
    }
    const int64_t stride = heads * width;
    for (int64_t i = begin; i < end; ++i) {
      auto scale = hn::Set(d, values ? sign * values[i * heads] : sign);
      auto entry = hn::Set(di, i);
      const T *row = keepAddress(x + columns[i] * stride + start);
      const T *ahead = x + columns[i + kAhead] * stride + start;
      SGRAD_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if (v % kLineVectors == 0)
          __builtin_prefetch(ahead + v * lanes);
        auto term = hn::Mul(scale, loadWidened(d, row + v * lanes));
        auto wins = hn::AndNot(hn::Le(term, best[v]), hn::Eq(best[v], best[v]));
        best[v] = hn::IfThenElse(wins, term, best[v]);
        winner[v] = hn::IfThenElse(hn::RebindMask(di, wins), entry, winner[v]);
      }
    }
    if constexpr (kGivesEntries) {
      hwy::MakeSigned<A> winners[kVectors * lanes];
      SGRAD_UNROLL
      for (int v = 0; v < kVectors; ++v)
        hn::StoreU(winner[v], di, winners + v * lanes);
      std::copy_n(winners, kVectors * lanes, out + start);
    } else {
      SGRAD_UNROLL
      for (int v = 0; v < kVectors; ++v)
        hn::StoreU(hn::Mul(best[v], hn::Set(d, sign)), d,
                   out + start + v * lanes);
    }
  }

  template <typename D>
  void run(D d) const {
    constexpr int64_t lanes = kLanes<D>, kWide = 4;
    if constexpr (lanes > 1)
      if (width < lanes)
        return run(hn::CappedTag<A, lanes / 2>());
    int64_t start = 0;
    if constexpr (lanes == kLanes<hn::ScalableTag<A>>) {
      if constexpr (!kGivesEntries)
        for (; start + 2 * kWide * lanes <= width; start += 2 * kWide * lanes)
          runStrip<2 * kWide>(d, start);
      for (; start + kWide * lanes <= width; start += kWide * lanes)
        runStrip<kWide>(d, start);
    }
    for (; start < width; start += lanes)
      runStrip<1>(d, std::min(start, width - lanes));
  }

  const int32_t *columns;
  int64_t begin, end;
  const T *values;
  A sign;
  const T *x;
  int64_t heads, width;
  Out *out;
};

template <typename T, typename Out>
void findBestInRow(const CompressedRows &matrix, int64_t row, const T *values,
                   Accumulator<T> sign, const T *x, int64_t heads,
                   int64_t width, Out *out) {
  int64_t begin = matrix.offsets[row], end = matrix.offsets[row + 1];
  if (begin == end)
    return std::fill(out, out + heads * width,
                     std::is_integral_v<Out> ? -1 : 0);
  for (int64_t head = 0; head < heads; ++head)
    Contest<T, Out>{matrix.columns.data(),
                    begin,
                    end,
                    values ? values + head : nullptr,
                    sign,
                    x + head * width,
                    heads,
                    width,
                    out + head * width}
        .run(hn::ScalableTag<Accumulator<T>>());
}

void findBestInRows(const CompressedRows &matrix, const Buffer &values,
                    const Buffer &x, bool largest, int64_t heads,
                    const Buffer &result, int64_t begin, int64_t end) {
  int64_t width = x.getSize(-1);
  dispatchFloat(x.getElement(), [&](auto zero) {
    using T = decltype(zero);
    auto find = [&](auto *out) {
      for (int64_t row = begin; row < end; ++row)
        findBestInRow<T>(matrix, row, values.getData<T>(), largest ? 1 : -1,
                         x.getData<T>(), heads, width,
                         out + row * heads * width);
    };
    if (result.getElement() == SGRAD_I64)
      find(result.getData<int64_t>());
    else
      find(result.getData<T>());
  });
}

} // namespace
} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(findBestInRows);

static Buffer findBest(CPUDevice &device, const SpmmArgBestArgs &args,
                       SgradElement element) {
  const Buffer &x = args.x;
  const CompressedRows &matrix = getCompressedRows(device, args.pattern);
  Buffer result = device.allocate(element, getProductShape(args.pattern, x));
  int64_t heads = x.getNumElements(args.pattern.getRank() - 1, x.getRank() - 1);
  parallelForRows(device, matrix, 2.0 * heads * x.getSize(-1),
                  [&](int64_t begin, int64_t end) {
                    HWY_DYNAMIC_DISPATCH(findBestInRows)
                    (matrix, args.values, x, args.largest, heads, result, begin,
                     end);
                  });
  return result;
}

static Buffer spmmArgBest(CPUDevice &device, const SpmmArgBestArgs &args) {
  return findBest(device, args, SGRAD_I64);
}

static Buffer spmmBest(CPUDevice &device, const SpmmBestArgs &args) {
  return findBest(device, {args.pattern, args.x, args.values, args.largest},
                  args.x.getElement());
}

static const RegisterKernels<spmmArgBest, spmmBest> registration;

} // namespace sgrad::runtime::cpu
#endif
