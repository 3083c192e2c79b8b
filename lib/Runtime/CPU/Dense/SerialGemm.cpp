//===- SerialGemm.cpp - Dense products on one thread ----------------------===//
//
// A block of the right factor is packed into panels, which stay in L2. A few
// rows of the left factor stay in L1 while they meet each panel, with their
// sums in registers. A graph layer's left factor has a row for each node, and
// is used too few times to repay packing, so it is read where it lies.
//
//===----------------------------------------------------------------------===//

#include "CPU/Device/Array.h"
#include "Gemm.h"

#include <algorithm>
#include <hwy/aligned_allocator.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Dense/SerialGemm.cpp"
#include <hwy/foreach_target.h>

#include "CPU/Device/Simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {
namespace {

/// The largest block of the right factor, and of a left one that is packed.
constexpr int64_t kDepth = 256, kBlockRowBytes = 1024, kPackedRows = 48;
constexpr int kMaxVectors = kRegisters / 8;

/// Sets `to` [depth, width] to that much of `from`, and pads its rows with
/// zeros to `stride`.
template <typename T>
void pack(MatrixRef<T> from, int64_t depth, int64_t width, T *to,
          int64_t stride) {
  constexpr hn::ScalableTag<T> d;
  constexpr int64_t lanes = kLanes<hn::ScalableTag<T>>, kAhead = 12;
  if (width < stride)
    std::fill_n(to, depth * stride, 0);
  if (from.transposed) {
    for (int64_t j = 0; j < width; j += lanes)
      for (int64_t k = 0; k < depth; k += lanes)
        transposeTile(from.from(k, j).data, from.stride,
                      std::min(lanes, width - j), std::min(lanes, depth - k),
                      to + k * stride + j, stride);
    return;
  }
  for (int64_t k = 0; k < depth; ++k, to += stride) {
    const T *row = from.data + k * from.stride;
    const T *ahead = from.data + std::min(k + kAhead, depth - 1) * from.stride;
    int64_t j = 0;
    for (; j + lanes <= width; j += lanes) {
      __builtin_prefetch(ahead + j);
      hn::StoreU(hn::LoadU(d, row + j), d, to + j);
    }
    for (; j < width; ++j)
      to[j] = row[j];
  }
}

/// With `kPairs`, each lane of the factors holds two bf16, and adds both of
/// their products.
template <bool kPairs, typename V>
HWY_INLINE V addProducts(V lhs, V rhs, V sums) {
  if constexpr (!kPairs) {
    return hn::MulAdd(lhs, rhs, sums);
  } else {
#if HWY_TARGET == HWY_AVX3
    // Highway has no target with this instruction before version 1.1.
    // GCC would keep the sums in memory if the operand were a member.
    auto raw = sums.raw;
    asm("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(lhs.raw), "v"(rhs.raw));
    return V{raw};
#else
    const hn::DFromV<V> d;
    const hn::RebindToUnsigned<decltype(d)> du;
    auto high = hn::BitCast(d, hn::Set(du, 0xFFFF0000));
    sums = hn::MulAdd(hn::And(lhs, high), hn::And(rhs, high), sums);
    return hn::MulAdd(hn::BitCast(d, hn::ShiftLeft<16>(hn::BitCast(du, lhs))),
                      hn::BitCast(d, hn::ShiftLeft<16>(hn::BitCast(du, rhs))),
                      sums);
#endif
  }
}

/// The product of a few rows and one packed panel, `kVectors` wide.
template <typename T, int kVectors, bool kPairs = false>
struct Tile {
  using D = hn::ScalableTag<T>;
  static constexpr int kRows = 6;
  static constexpr int64_t kWidth = kVectors * kLanes<D>;

  /// Writes `kRows` whole rows, of which those from `rows` on repeat the last.
  static HWY_NOINLINE void multiplyWhole(MatrixRef<T> lhs, int64_t rows,
                                         const T *right, int64_t depth, T *out,
                                         int64_t outStride, bool accumulate) {
    const D d;
    // A tile of one vector has too few sums to hide the latency of adding.
    constexpr int kChains = kVectors == 1 ? 2 : 1;
    const T *left[kRows];
    hn::Vec<D> sums[kRows][kVectors * kChains];
    SGRAD_UNROLL for (int i = 0; i < kRows; ++i) {
      left[i] = lhs.from(std::min<int64_t>(i, rows - 1), 0).data;
      SGRAD_UNROLL for (int j = 0; j < kVectors * kChains; ++j) {
        sums[i][j] = hn::Zero(d);
        __builtin_prefetch(out + i * outStride + j / kChains * kLanes<D>);
      }
    }
    const int64_t step = lhs.transposed ? lhs.stride : 1;
    int64_t at = 0;
    auto addTerm = [&](int chain) SGRAD_INLINE_LAMBDA {
      hn::Vec<D> columns[kVectors];
      SGRAD_UNROLL for (int j = 0; j < kVectors; ++j) {
        columns[j] = hn::LoadU(d, right + j * kLanes<D>);
        keepInRegister(columns[j]);
      }
      SGRAD_UNROLL for (int i = 0; i < kRows; ++i) {
        auto factor = hn::Set(d, left[i][at]);
        SGRAD_UNROLL for (int j = 0; j < kVectors; ++j) {
          sums[i][j + chain] =
              addProducts<kPairs>(factor, columns[j], sums[i][j + chain]);
        }
      }
      at += step;
      right += kWidth;
    };
#pragma GCC unroll 2
    for (int64_t count = depth / kChains; count > 0; --count) {
      addTerm(0);
      if constexpr (kChains > 1)
        addTerm(1);
    }
    if (depth % kChains)
      addTerm(0);
    SGRAD_UNROLL for (int i = 0; i < kRows; ++i) {
      if constexpr (kChains > 1)
        sums[i][0] = hn::Add(sums[i][0], sums[i][1]);
      SGRAD_UNROLL for (int j = 0; j < kVectors; ++j) {
        T *to = out + i * outStride + j * kLanes<D>;
        hn::StoreU(accumulate ? hn::Add(hn::LoadU(d, to), sums[i][j])
                              : sums[i][j],
                   d, to);
      }
    }
  }

  /// Takes the narrowest tile that covers `width`.
  static void multiply(MatrixRef<T> lhs, int64_t rows, const T *right,
                       int64_t depth, int64_t width, T *out, int64_t outStride,
                       bool accumulate) {
    if constexpr (kVectors > 1)
      if (width <= Tile<T, kVectors - 1>::kWidth)
        return Tile<T, kVectors - 1, kPairs>::multiply(
            lhs, rows, right, depth, width, out, outStride, accumulate);
    if (rows == kRows && width == kWidth)
      return multiplyWhole(lhs, rows, right, depth, out, outStride, accumulate);
    T tile[kRows * kWidth];
    multiplyWhole(lhs, rows, right, depth, tile, kWidth, false);
    for (int64_t i = 0; i < rows; ++i, out += outStride)
      for (int64_t j = 0; j < width; ++j)
        out[j] =
            accumulate ? out[j] + tile[i * kWidth + j] : tile[i * kWidth + j];
  }
};

template <typename T>
constexpr int64_t kBlockColumns = kBlockRowBytes / sizeof(T);

/// Room for a block of the right factor, and then for one of the left.
template <typename T>
T *getScratch() {
  static thread_local auto scratch =
      hwy::AllocateAligned<T>(kDepth * (kBlockColumns<T> + kPackedRows));
  if (!scratch)
    throw std::bad_alloc();
  return scratch.get();
}

/// Calls `fn(inner, depth, column, width)` for each block of a right factor.
template <typename T, typename Fn>
void forEachBlock(int64_t n, int64_t k, const Fn &fn) {
  const int64_t step = divideCeil(k, divideCeil(k, kDepth));
  for (int64_t inner = 0; inner < k; inner += step)
    for (int64_t column = 0; column < n; column += kBlockColumns<T>)
      fn(inner, std::min(step, k - inner), column,
         std::min(kBlockColumns<T>, n - column));
}

template <typename T>
void packBlock(int64_t n, int64_t depth, MatrixRef<T> rhs, T *panels) {
  using Widest = Tile<T, kMaxVectors>;
  constexpr int64_t lanes = kLanes<typename Widest::D>;
  for (int64_t j = 0; j < n; j += Widest::kWidth) {
    int64_t width = std::min(Widest::kWidth, n - j);
    pack(rhs.from(0, j), depth, width, panels + j * depth,
         divideCeil(width, lanes) * lanes);
  }
}

template <bool kPairs, typename T>
void multiplyBlock(int64_t m, int64_t n, int64_t depth, MatrixRef<T> lhs,
                   const T *panels, T *out, int64_t outStride, bool accumulate,
                   Lookahead *lookahead) {
  using Widest = Tile<T, kMaxVectors, kPairs>;
  // About what memory delivers to one core while it multiplies a panel.
  const int64_t bytesAhead =
      16 * depth *
      divideCeil(std::min(n, Widest::kWidth), kLanes<typename Widest::D>);
  for (int64_t top = 0; top < m; top += kPackedRows) {
    int64_t height = std::min(kPackedRows, m - top);
    MatrixRef<T> left = lhs.from(top, 0);
    // Rows that are columns in memory would each use a sliver of many lines.
    if (lhs.transposed) {
      T *packed = getScratch<T>() + kDepth * kBlockColumns<T>;
      pack<T>({left.data, left.stride}, depth, height, packed, height);
      left = {packed, height, true};
    }
    for (int64_t i = 0; i < height; i += Widest::kRows)
      for (int64_t j = 0; j < n; j += Widest::kWidth) {
        if (lookahead)
          lookahead->prefetch(bytesAhead);
        Widest::multiply(
            left.from(i, 0), std::min<int64_t>(Widest::kRows, height - i),
            panels + j * depth, depth, std::min(Widest::kWidth, n - j),
            out + (top + i) * outStride + j, outStride, accumulate);
      }
  }
}

/// Sets or adds to `out` [m] the product of `matrix` [m, depth] and `x`. Each
/// element of the matrix is used once, so it is read in the order of memory.
template <typename T>
void multiplyVector(int64_t m, int64_t depth, MatrixRef<T> matrix, const T *x,
                    T *out, int64_t outStride, bool accumulate) {
  constexpr hn::ScalableTag<T> d;
  constexpr int64_t lanes = kLanes<hn::ScalableTag<T>>, kHeight = 512;
  T sums[kHeight];
  for (int64_t top = 0; top < m; top += kHeight) {
    int64_t height = std::min(kHeight, m - top);
    std::fill_n(sums, height, 0);
    for (int64_t k = 0; matrix.transposed && k < depth; ++k) {
      const T *column = matrix.from(top, k).data;
      for (int64_t i = 0; i < height; ++i)
        sums[i] += column[i] * x[k];
    }
    for (int64_t i = 0; !matrix.transposed && i < height; ++i) {
      const T *row = matrix.from(top + i, 0).data;
      auto sum = hn::Zero(d);
      int64_t k = 0;
      for (; k + lanes <= depth; k += lanes)
        sum = hn::MulAdd(hn::LoadU(d, row + k), hn::LoadU(d, x + k), sum);
      for (sums[i] = sumLanes(d, sum); k < depth; ++k)
        sums[i] += row[k] * x[k];
    }
    for (int64_t i = 0; i < height; ++i, out += outStride)
      *out = accumulate ? *out + sums[i] : sums[i];
  }
}

template <typename T, bool kPairs = false>
void multiply(int64_t m, int64_t n, int64_t k, MatrixRef<T> lhs,
              MatrixRef<T> rhs, T *out, int64_t outStride,
              Lookahead *lookahead) {
  if (!kPairs && m == 1 && n > 1)
    return multiply<T>(n, 1, k, {rhs.data, rhs.stride, !rhs.transposed},
                       {lhs.data, lhs.stride, !lhs.transposed}, out, 1,
                       lookahead);
  if (kPairs || n > 1)
    return forEachBlock<T>(
        n, k, [&](int64_t inner, int64_t depth, int64_t column, int64_t width) {
          T *panels = getScratch<T>();
          packBlock(width, depth, rhs.from(inner, column), panels);
          multiplyBlock<kPairs>(m, width, depth, lhs.from(0, inner), panels,
                                out + column, outStride, inner, lookahead);
        });
  constexpr int64_t kVectorDepth = 2048;
  const int64_t step = divideCeil(k, divideCeil(k, kVectorDepth));
  for (int64_t inner = 0; inner < k; inner += step) {
    int64_t depth = std::min(step, k - inner);
    T x[kVectorDepth];
    for (int64_t i = 0; i < depth; ++i)
      x[i] = *rhs.from(inner + i, 0).data;
    multiplyVector(m, depth, lhs.from(0, inner), x, out, outStride, inner);
  }
}

// A single column is packed as itself, and multiplied as a vector.

template <typename T>
void packBlocks(int64_t n, int64_t k, MatrixRef<T> rhs, T *packed) {
  for (int64_t i = 0; n == 1 && i < k; ++i)
    packed[i] = *rhs.from(i, 0).data;
  if (n > 1)
    forEachBlock<T>(
        n, k, [&](int64_t inner, int64_t depth, int64_t column, int64_t width) {
          packBlock(width, depth, rhs.from(inner, column), packed);
          packed += getPackedSize(depth, width);
        });
}

template <typename T, bool kPairs = false>
void multiplyPacked(int64_t m, int64_t n, int64_t k, MatrixRef<T> lhs,
                    const T *packed, T *out, Lookahead *lookahead) {
  if (n == 1)
    return multiplyVector(m, k, lhs, packed, out, 1, /*accumulate=*/false);
  forEachBlock<T>(
      n, k, [&](int64_t inner, int64_t depth, int64_t column, int64_t width) {
        multiplyBlock<kPairs>(m, width, depth, lhs.from(0, inner), packed,
                              out + column, n, inner, lookahead);
        packed += getPackedSize(depth, width);
      });
}

template <typename T, bool kPairs = false>
constexpr SerialProducts<T> kProducts{multiply<T, kPairs>, packBlocks<T>,
                                      multiplyPacked<T, kPairs>};

const SerialProducts<float> *findPairProducts() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_supports("avx512bf16") ? &kProducts<float, true>
                                              : nullptr;
#elif HWY_TARGET == HWY_SSE4
  // Emulated, so that any x86 processor can test all but the one instruction.
  return &kProducts<float, true>;
#else
  return nullptr;
#endif
}

const SerialKernels *getSerialKernels() {
  static const SerialKernels kernels{{kProducts<float>, kProducts<double>},
                                     findPairProducts()};
  return &kernels;
}

} // namespace
} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(getSerialKernels);

const SerialKernels &chooseSerialKernels() {
  return *HWY_DYNAMIC_DISPATCH(getSerialKernels)();
}

} // namespace sgrad::runtime::cpu
#endif
