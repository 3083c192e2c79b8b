//===- mma.h - Stands in for WMMA -------------------------------*- C++ -*-===//
//
// A lane owns 8 of a fragment's sums, in an order that no GPU has, and holds
// the factors that those need. The rules of the CUDA C++ Programming Guide are
// checked: alignment, strides, and that a whole warp makes each call alike.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_SIMT_MMA_H
#define SPARSEGRAD_SIMT_MMA_H

#include "SparseGrad/Runtime/Half.h"

#include <cuda_runtime.h>

// NOLINTBEGIN: the names are CUDA's.

using __half = sgrad::runtime::Float16;
using __nv_bfloat16 = sgrad::runtime::BFloat16;

namespace simt {

/// A tensor core ignores the low 13 bits of an f32.
inline float cutToTf32(float value, uint32_t bias = 0) {
  using sgrad::runtime::detail::castBits;
  return isnan(value)
             ? value
             : castBits<float>((castBits<uint32_t>(value) + bias) & ~0x1FFFU);
}

inline unsigned getOwnRow() { return 15 - threadIdx.x % 16; }
inline unsigned getOwnColumn(unsigned i) {
  return 2 * i + threadIdx.x / 16 % 2;
}

/// Gives what must be the same in all lanes.
template <typename T>
uint64_t checkMatrix(const T *data, unsigned stride) {
  if (uintptr_t(data) % 32 != 0 || stride * sizeof(T) % 16 != 0)
    fault("a fragment's address or stride is misaligned");
  return uintptr_t(data) ^ uint64_t(stride) << 48;
}

inline void requireWholeWarp(uint64_t arguments) {
  if (shuffle(0xFFFFFFFF, arguments, 0, 32) != arguments)
    fault("the lanes of a warp disagree on a fragment's address or stride");
}

} // namespace simt

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
namespace precision {
struct tf32;
}
enum layout_t { mem_row_major };

inline float __float_to_tf32(float value) {
  return simt::cutToTf32(value, 0x1000);
}

template <typename Use, int M, int N, int K, typename T, typename Layout = void>
struct fragment {
  static constexpr bool kIsTf32 = std::is_same_v<T, precision::tf32>;
  static_assert(M == 16 && N == 16 &&
                (std::is_same_v<Use, accumulator> || K == (kIsTf32 ? 8 : 16)));
  using Stored = std::conditional_t<kIsTf32, float, T>;

  float own[std::is_same_v<Use, matrix_a> ? 1 : 8]
           [std::is_same_v<Use, accumulator> ? 1 : K];
  uint64_t source;
};

template <int K>
using Sums = fragment<accumulator, 16, 16, K, float>;

template <int K>
void fill_fragment(Sums<K> &sums, float value) {
  for (auto &sum : sums.own)
    sum[0] = value;
}

template <typename Use, int K, typename T, typename Layout>
void load_matrix_sync(
    fragment<Use, 16, 16, K, T, Layout> &to,
    const typename fragment<Use, 16, 16, K, T, Layout>::Stored *from,
    unsigned stride) {
  constexpr bool isLhs = std::is_same_v<Use, matrix_a>;
  to.source = simt::checkMatrix(from, stride);
  for (unsigned i = 0; i < std::size(to.own); ++i)
    for (unsigned k = 0; k < K; ++k) {
      unsigned row = isLhs ? simt::getOwnRow() : k;
      unsigned column = isLhs ? k : simt::getOwnColumn(i);
      to.own[i][k] = simt::cutToTf32(std::is_same_v<Layout, row_major>
                                         ? from[row * stride + column]
                                         : from[column * stride + row]);
    }
}

template <int K, typename T, typename Left, typename Right>
void mma_sync(Sums<K> &result,
              const fragment<matrix_a, 16, 16, K, T, Left> &lhs,
              const fragment<matrix_b, 16, 16, K, T, Right> &rhs,
              const Sums<K> &addend) {
  simt::requireWholeWarp(lhs.source * 31 + rhs.source);
  for (int i = 0; i < 8; ++i) {
    float sum = addend.own[i][0];
    for (int k = 0; k < K; ++k)
      sum += lhs.own[0][k] * rhs.own[i][k];
    result.own[i][0] = sum;
  }
}

template <int K>
void store_matrix_sync(float *to, const Sums<K> &from, unsigned stride,
                       layout_t) {
  simt::requireWholeWarp(simt::checkMatrix(to, stride));
  for (unsigned i = 0; i < 8; ++i)
    to[simt::getOwnRow() * stride + simt::getOwnColumn(i)] = from.own[i][0];
}

} // namespace nvcuda::wmma

// NOLINTEND

#endif // SPARSEGRAD_SIMT_MMA_H
