//===- ThinGemm.cpp - Dense products with few columns ---------------------===//
//
// A graph layer multiplies a row for each node by a small matrix, and its
// weights' gradient is small too. BLAS would pack the large factor, which is
// used too few times to repay that. Here it is read where it lies, and only the
// right factor is packed, a panel at a time.
//
//===----------------------------------------------------------------------===//

#include "CPU/Array.h"
#include "CPU/Gemm.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/ThinGemm.cpp"
#include <hwy/foreach_target.h>

#include "CPU/Simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {
namespace {

/// A panel of this depth fills at most 32 KB of the first-level cache.
constexpr int64_t kDepth = 128;
constexpr int kMaxVectors = kRegisters / 8;

/// Up to `kVectors` vectors of the right factor's columns, padded with zeros.
template <typename T, int kVectors>
class Panel {
  using D = hn::ScalableTag<T>;
  static constexpr int kRows = kVectors == 1 ? 8 : 6;

public:
  static constexpr int64_t kWidth = kVectors * kLanes<D>;

  Panel(MatrixRef<T> rhs, int64_t depth, int64_t width)
      : depth(depth), width(width) {
    if (width < kWidth)
      std::fill_n(packed, depth * kWidth, 0);
    for (int64_t k = 0; k < depth; ++k) {
      const T *from = rhs.from(k, 0).data;
      if (rhs.transposed)
        for (int64_t j = 0; j < width; ++j)
          packed[k * kWidth + j] = from[j * rhs.stride];
      else if (width < kWidth)
        std::copy_n(from, width, packed + k * kWidth);
      else
        for (int64_t j = 0; j < kWidth; j += kLanes<D>)
          hn::Store(hn::LoadU(D(), from + j), D(), packed + k * kWidth + j);
    }
  }

  void multiply(MatrixRef<T> lhs, int64_t m, T *out, int64_t outStride,
                bool accumulate) const {
    for (int64_t row = 0; row < m; row += kRows) {
      int64_t rows = std::min<int64_t>(kRows, m - row);
      T *to = out + row * outStride;
      if (rows == kRows && width == kWidth) {
        multiplyTile(lhs.from(row, 0), rows, to, outStride, accumulate);
        continue;
      }
      T tile[kRows * kWidth];
      multiplyTile(lhs.from(row, 0), rows, tile, kWidth, false);
      for (int64_t i = 0; i < rows; ++i, to += outStride)
        for (int64_t j = 0; j < width; ++j)
          to[j] =
              accumulate ? to[j] + tile[i * kWidth + j] : tile[i * kWidth + j];
    }
  }

private:
  /// Writes `kRows` whole rows, of which those from `rows` on repeat the last.
  HWY_NOINLINE void multiplyTile(MatrixRef<T> lhs, int64_t rows, T *out,
                                 int64_t outStride, bool accumulate) const {
    const D d;
    const T *left[kRows];
    hn::Vec<D> sums[kRows][kVectors];
    SGRAD_UNROLL for (int i = 0; i < kRows; ++i) {
      left[i] = lhs.from(std::min<int64_t>(i, rows - 1), 0).data;
      SGRAD_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Zero(d);
    }
    const int64_t step = lhs.transposed ? lhs.stride : 1;
    const T *right = packed;
    for (int64_t at = 0; at != depth * step; at += step, right += kWidth) {
      hn::Vec<D> columns[kVectors];
      SGRAD_UNROLL for (int j = 0; j < kVectors; ++j) {
        columns[j] = hn::Load(d, right + j * kLanes<D>);
        keepInRegister(columns[j]);
      }
      SGRAD_UNROLL for (int i = 0; i < kRows; ++i) {
        auto factor = hn::Set(d, left[i][at]);
        SGRAD_UNROLL for (int j = 0; j < kVectors; ++j) {
          sums[i][j] = hn::MulAdd(factor, columns[j], sums[i][j]);
        }
      }
    }
    SGRAD_UNROLL for (int i = 0; i < kRows; ++i) {
      SGRAD_UNROLL for (int j = 0; j < kVectors; ++j) {
        T *to = out + i * outStride + j * kLanes<D>;
        hn::StoreU(accumulate ? hn::Add(hn::LoadU(d, to), sums[i][j])
                              : sums[i][j],
                   d, to);
      }
    }
  }

  HWY_ALIGN T packed[kDepth * kWidth];
  int64_t depth, width;
};

/// Multiplies by as many columns as the narrowest panel that takes all `n`, or
/// the widest, and gives their number.
template <typename T, int kVectors = kMaxVectors>
int64_t multiplyColumns(int64_t m, int64_t n, int64_t depth, MatrixRef<T> lhs,
                        MatrixRef<T> rhs, T *out, int64_t outStride,
                        bool accumulate) {
  if constexpr (kVectors > 1)
    if (n <= Panel<T, kVectors - 1>::kWidth)
      return multiplyColumns<T, kVectors - 1>(m, n, depth, lhs, rhs, out,
                                              outStride, accumulate);
  int64_t width = std::min(n, Panel<T, kVectors>::kWidth);
  Panel<T, kVectors>(rhs, depth, width)
      .multiply(lhs, m, out, outStride, accumulate);
  return width;
}

template <typename T>
void multiplyThin(int64_t m, int64_t n, int64_t k, MatrixRef<T> lhs,
                  MatrixRef<T> rhs, T *out, int64_t outStride,
                  bool accumulate) {
  for (int64_t inner = 0; inner < k; inner += kDepth)
    for (int64_t column = 0; column < n;)
      column +=
          multiplyColumns(m, n - column, std::min(kDepth, k - inner),
                          lhs.from(0, inner), rhs.from(inner, column),
                          out + column, outStride, accumulate || inner > 0);
}

void multiplyFloats(int64_t m, int64_t n, int64_t k, MatrixRef<float> lhs,
                    MatrixRef<float> rhs, float *out, int64_t outStride,
                    bool accumulate) {
  multiplyThin(m, n, k, lhs, rhs, out, outStride, accumulate);
}

void multiplyDoubles(int64_t m, int64_t n, int64_t k, MatrixRef<double> lhs,
                     MatrixRef<double> rhs, double *out, int64_t outStride,
                     bool accumulate) {
  multiplyThin(m, n, k, lhs, rhs, out, outStride, accumulate);
}

} // namespace
} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(multiplyFloats);
HWY_EXPORT(multiplyDoubles);

template <>
void thinGemm(int64_t m, int64_t n, int64_t k, MatrixRef<float> lhs,
              MatrixRef<float> rhs, float *out, int64_t outStride,
              bool accumulate) {
  HWY_DYNAMIC_DISPATCH(multiplyFloats)(m, n, k, lhs, rhs, out, outStride,
                                       accumulate);
}

template <>
void thinGemm(int64_t m, int64_t n, int64_t k, MatrixRef<double> lhs,
              MatrixRef<double> rhs, double *out, int64_t outStride,
              bool accumulate) {
  HWY_DYNAMIC_DISPATCH(multiplyDoubles)(m, n, k, lhs, rhs, out, outStride,
                                        accumulate);
}

} // namespace sgrad::runtime::cpu
#endif
