//===- BlockSpmm.cpp - Sparse times dense, by blocks ----------------------===//
//
// In a BSR matrix, or a mesh with several unknowns at each node, neighbouring
// rows have the same columns. So each gathered row of x is
// loaded once for a tile of rows, whose sums stay in registers. For a vector x,
// the block row's part of it is copied once, and the rest is dense dot
// products. Values stay in row-major order, and sums run along each row.
//
//===----------------------------------------------------------------------===//

#include "BlockSpmm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Products/BlockSpmm.cpp"
#include <hwy/foreach_target.h>

#include "CPU/Device/Simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

template <typename T, typename Sum>
struct BlockRow {
  using A = Accumulator<T>;
  static constexpr int64_t kAhead = 16;

  /// `kRows` rows from `first`, times `kVectors` vectors of features from
  /// `start`.
  template <int kRows, int kVectors, typename D>
  HWY_INLINE void multiplyTile(D d, int64_t first, int64_t start) const {
    // Vectors v and v + 1 then hold the even and the odd elements of both.
    constexpr bool kPairs =
        std::is_same_v<Sum, BFloat16> && kVectors > 1 && kLanes<D> > 1;
    constexpr int kStep = kPairs ? 2 : 1;
    hn::Vec<D> sums[kRows * kVectors];
    SGRAD_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      sums[i] = hn::Zero(d);
    const A *weights = values + first * valueStride;
    const T *strip = x + start;
    for (int64_t j = 0; j < length; ++j) {
      // Past its end, a row goes on with the next block row.
      int64_t ahead =
          j + kAhead + (j + kAhead < length ? 0 : (height - 1) * length);
      if (prefetches) {
        SGRAD_UNROLL
        for (int v = 0; v < kVectors; v += kStep)
          __builtin_prefetch(strip + columns[ahead] * xStride + v * kLanes<D>);
      }
      hn::Vec<D> row[kVectors];
      SGRAD_UNROLL
      for (int v = 0; v < kVectors; v += kStep) {
        const T *from = strip + columns[j] * xStride + v * kLanes<D>;
        if constexpr (kPairs)
          loadEvenAndOdd(d, from, &row[v]);
        else
          row[v] = loadWidened(d, from);
        keepInRegister(row[v]);
      }
      SGRAD_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i)
        sums[i] =
            hn::MulAdd(hn::Set(d, A(weights[i / kVectors * valueStride + j])),
                       row[i % kVectors], sums[i]);
    }
    SGRAD_UNROLL
    for (int i = 0; i < kRows * kVectors; i += kStep) {
      Sum *to = out + (first + i / kVectors) * outStride + start +
                i % kVectors * kLanes<D>;
      if constexpr (kPairs)
        storeEvenAndOdd(&sums[i], d, to, /*streams=*/false);
      else
        storeRounded(sums[i], d, to);
    }
  }

  /// The last vector overlaps the one before, if they do not divide the width.
  template <int kRows, typename D>
  void multiplyRows(D d, int64_t first) const {
    constexpr int64_t lanes = kLanes<D>;
    if constexpr (lanes > 1)
      if (width < lanes)
        return multiplyRows<kRows>(hn::CappedTag<A, lanes / 2>(), first);
    constexpr int kWide = kRegisters / 8;
    int64_t start = 0;
    if constexpr (lanes == kLanes<hn::ScalableTag<A>>)
      for (; start + kWide * lanes <= width; start += kWide * lanes)
        multiplyTile<kRows, kWide>(d, first, start);
    for (; start < width; start += lanes)
      multiplyTile<kRows, 1>(d, first, std::min(start, width - lanes));
  }

  template <int kRows>
  void multiplyVector(const T *gathered, int64_t first) const {
    hn::ScalableTag<A> d;
    constexpr int64_t lanes = kLanes<decltype(d)>;
    hn::Vec<decltype(d)> sums[kRows];
    SGRAD_UNROLL
    for (int r = 0; r < kRows; ++r)
      sums[r] = hn::Zero(d);
    const A *weights = values + first * valueStride;
    int64_t j = 0;
    for (; j + lanes <= length; j += lanes) {
      SGRAD_UNROLL
      for (int r = 0; r < kRows; ++r)
        sums[r] = hn::MulAdd(loadWidened(d, weights + r * valueStride + j),
                             loadWidened(d, gathered + j), sums[r]);
    }
    A totals[kRows];
    SGRAD_UNROLL
    for (int r = 0; r < kRows; ++r)
      totals[r] = sumLanes(d, sums[r]);
    for (; j < length; ++j) {
      SGRAD_UNROLL
      for (int r = 0; r < kRows; ++r)
        totals[r] += A(weights[r * valueStride + j]) * A(gathered[j]);
    }
    std::copy_n(totals, kRows, out + first);
  }

  template <int kRows>
  void multiplyFrom(int64_t first, const T *gathered) const {
    for (; first + kRows <= height; first += kRows) {
      if (width == 1)
        multiplyVector<kRows>(gathered, first);
      else
        multiplyRows<kRows>(hn::ScalableTag<A>(), first);
    }
    if constexpr (kRows > 1)
      multiplyFrom<kRows - 1>(first, gathered);
  }

  void multiply() const {
    T gathered[kMaxSegmentEntries];
    for (int64_t j = 0; width == 1 && j < length; ++j)
      gathered[j] = x[columns[j]];
    multiplyFrom<4>(0, gathered);
  }

  /// [height, length], and [length].
  const A *values;
  const int32_t *columns;
  int64_t height, length, valueStride;
  /// [all columns, width], and [height, width].
  const T *x;
  Sum *out;
  int64_t width, xStride, outStride;
  bool prefetches;
};

template <typename T, typename Sum>
static void walkBlocksOf(const Product &product, const Band &band,
                         int64_t begin, int64_t end) {
  const Route &route = *band.route;
  const int64_t step = product.valueOrder != ValueOrder::Any;
  for (int64_t row = route.chunks[begin].firstSegment;
       row < route.chunks[end].firstSegment; ++row) {
    const Segment &top = route.segments[row];
    if (!top.height)
      continue;
    BlockRow<T, Sum>{product.values.getData<Accumulator<T>>() +
                         top.position * step,
                     &route.columns[top.position],
                     top.height,
                     top.length,
                     top.length * step,
                     static_cast<const T *>(band.gathered),
                     static_cast<Sum *>(band.sums) + row * band.stride,
                     band.width,
                     band.gatheredStride,
                     band.stride,
                     band.prefetch}
        .multiply();
    for (int64_t i = 0; product.hasEpilogue() && i < top.height; ++i)
      finishRow<Accumulator<T>>(product, band, row + i);
  }
}

/// The blocks that start in the chunks [begin, end).
static void walkBlocks(const Product &product, const Band &band, int64_t begin,
                       int64_t end) {
  dispatchAnyFloat(product.element, [&](auto zero) {
    using T = decltype(zero);
    (product.rounds
         ? walkBlocksOf<T, T>
         : walkBlocksOf<T, Accumulator<T>>)(product, band, begin, end);
  });
}

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(walkBlocks);

ProductKernel getBlockKernel() { return HWY_DYNAMIC_DISPATCH(walkBlocks); }

} // namespace sgrad::runtime::cpu
#endif
