//===- BlockSpmm.cpp - Sparse times dense, by blocks ----------------------===//
//
// The rows of a block row have the same columns. So each gathered row of x is
// loaded once for a tile of rows, whose sums stay in registers. For a vector x,
// the block row's part of it is copied once, and the rest is dense dot
// products. Values stay in row-major order, and sums run along each row.
//
//===----------------------------------------------------------------------===//

#include "CPU/BlockSpmm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/BlockSpmm.cpp"
#include <hwy/foreach_target.h>

#include "CPU/Simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

template <typename T>
struct BlockRow {
  using A = Accumulator<T>;
  static constexpr int64_t kAhead = 24;

  /// `kRows` rows from `first`, times `kVectors` vectors of features from
  /// `start`.
  template <int kRows, int kVectors, typename D>
  HWY_INLINE void multiplyTile(D d, int64_t first, int64_t start) const {
    hn::Vec<D> sums[kRows * kVectors];
    SGRAD_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      sums[i] = hn::Zero(d);
    const T *weights = values + first * length, *strip = x + start;
    for (int64_t j = 0; j < length; ++j) {
      // Past its end, a row goes on with the next block row.
      int64_t ahead =
          j + kAhead + (j + kAhead < length ? 0 : (height - 1) * length);
      hn::Vec<D> row[kVectors];
      SGRAD_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        __builtin_prefetch(strip + columns[ahead] * width + v * kLanes<D>);
        row[v] = loadWidened(d, strip + columns[j] * width + v * kLanes<D>);
        keepInRegister(row[v]);
      }
      SGRAD_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i)
        sums[i] = hn::MulAdd(hn::Set(d, A(weights[i / kVectors * length + j])),
                             row[i % kVectors], sums[i]);
    }
    SGRAD_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      storeRounded(sums[i], d,
                   out + (first + i / kVectors) * width + start +
                       i % kVectors * kLanes<D>);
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
    const T *weights = values + first * length;
    int64_t j = 0;
    for (; j + lanes <= length; j += lanes) {
      SGRAD_UNROLL
      for (int r = 0; r < kRows; ++r)
        sums[r] = hn::MulAdd(loadWidened(d, weights + r * length + j),
                             loadWidened(d, gathered + j), sums[r]);
    }
    A totals[kRows];
    SGRAD_UNROLL
    for (int r = 0; r < kRows; ++r)
      totals[r] = sumLanes(d, sums[r]);
    for (; j < length; ++j) {
      SGRAD_UNROLL
      for (int r = 0; r < kRows; ++r)
        totals[r] += A(weights[r * length + j]) * A(gathered[j]);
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
    T gathered[kMaxBlockRowLength];
    for (int64_t j = 0; width == 1 && j < length; ++j)
      gathered[j] = x[columns[j]];
    multiplyFrom<4>(0, gathered);
  }

  /// [height, length], and [length].
  const T *values;
  const int32_t *columns;
  int64_t height, length;
  /// [all columns, width], and [height, width].
  const T *x;
  T *out;
  int64_t width;
};

template <typename T>
static void walkBlockRowsOf(const Product &product, const CompressedRows &rows,
                            int64_t height, int64_t begin, int64_t end) {
  Band band{0, 1, 0, product.width, nullptr, 0, false, false, nullptr};
  for (int64_t row = divideCeil(begin, height) * height; row < end;
       row += height) {
    int64_t first = rows.offsets[row];
    BlockRow<T>{static_cast<const T *>(product.values) + first,
                &rows.columns[first],
                height,
                rows.offsets[row + 1] - first,
                static_cast<const T *>(product.gathered),
                static_cast<T *>(product.sums) + row * product.width,
                product.width}
        .multiply();
    for (int64_t i = 0; product.hasEpilogue() && i < height; ++i)
      finishRow<T>(product, band, row + i);
  }
}

/// The block rows that start at the rows [begin, end).
static void walkBlockRows(const Product &product, const CompressedRows &rows,
                          int64_t height, int64_t begin, int64_t end) {
  dispatchFloat(product.element, [&](auto zero) {
    walkBlockRowsOf<decltype(zero)>(product, rows, height, begin, end);
  });
}

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(walkBlockRows);

namespace {
struct LongestRow {
  int64_t length = 0;
};
} // namespace

bool runBlockProduct(CPUDevice &device, const Product &product,
                     const Pattern &pattern, int64_t height) {
  const CompressedRows &rows = getCompressedRows(device, pattern);
  const auto &longest = pattern.memoize<LongestRow>({}, [&] {
    LongestRow found;
    for (int64_t row = 0; row < rows.numRows; ++row)
      found.length = std::max<int64_t>(found.length, rows.offsets[row + 1] -
                                                         rows.offsets[row]);
    return found;
  });
  if (longest.length > kMaxBlockRowLength || product.heads != 1 ||
      !product.width)
    return false;
  parallelForRows(
      device, rows, product.width + 1, [&](int64_t begin, int64_t end) {
        HWY_DYNAMIC_DISPATCH(walkBlockRows)(product, rows, height, begin, end);
      });
  return true;
}

} // namespace sgrad::runtime::cpu
#endif
