//===- Simd-inl.h - Helpers on top of Highway -------------------*- C++ -*-===//
//
// Like every -inl.h header, this is included after hwy/foreach_target.h, and
// compiled once for each instruction set. The build leaves out targets whose
// vectors have no static size, so vectors may be kept in arrays.
//
//===----------------------------------------------------------------------===//

#if defined(SPARSEGRAD_CPU_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPARSEGRAD_CPU_SIMD_INL_H
#undef SPARSEGRAD_CPU_SIMD_INL_H
#else
#define SPARSEGRAD_CPU_SIMD_INL_H
#endif

#include "SparseGrad/Runtime/Half.h"

#include <hwy/highway.h>

#include <algorithm>

/// Unrolls a loop over registers.
#define SGRAD_UNROLL _Pragma("GCC unroll 32")
/// Goes after the parameters of a lambda that handles vectors.
#define SGRAD_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename D>
constexpr int64_t kLanes = hn::MaxLanes(D());

constexpr int kRegisters =
    HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) ? 32 : 16;

/// Highway's own conversions of f16, without such instructions, know no NaN.
constexpr bool kConvertsFloat16 =
    HWY_ARCH_ARM_A64 ? HWY_TARGET == HWY_NEON : HWY_TARGET <= HWY_AVX2;

/// Stops GCC from loading a vector again for each of its uses.
template <typename V>
HWY_INLINE void keepInRegister(V &v) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  asm("" : "+v"(v.raw));
#endif
}

/// Loads stored elements into a vector of their accumulator type.
template <typename D, typename T>
HWY_INLINE hn::Vec<D> loadWidened(D d, const T *from) {
  if constexpr (hwy::IsSame<T, hn::TFromD<D>>()) {
    return hn::LoadU(d, from);
  } else if constexpr (hwy::IsSame<T, BFloat16>()) {
    auto bits = hn::LoadU(hn::Rebind<uint16_t, D>(), &from->bits);
    return hn::BitCast(
        d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
  } else if constexpr (kConvertsFloat16) {
    return hn::PromoteTo(
        d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(),
                       hn::LoadU(hn::Rebind<uint16_t, D>(), &from->bits)));
  } else {
    float lanes[kLanes<D>];
    std::copy_n(from, kLanes<D>, lanes);
    return hn::LoadU(d, lanes);
  }
}

/// The upper half of each lane is then that lane as a bf16.
template <typename D>
HWY_INLINE auto roundToBFloat16(D, hn::Vec<D> v) {
  hn::RebindToUnsigned<D> du;
  auto bits = hn::BitCast(du, v);
  auto isOdd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
  return hn::IfThenElse(hn::RebindMask(du, hn::Eq(v, v)),
                        hn::Add(hn::Add(bits, hn::Set(du, 0x7FFF)), isOdd),
                        hn::Set(du, 0x7FC00000));
}

template <typename D, typename T>
HWY_INLINE void storeRounded(hn::Vec<D> v, D d, T *to) {
  if constexpr (hwy::IsSame<T, hn::TFromD<D>>()) {
    hn::StoreU(v, d, to);
  } else if constexpr (hwy::IsSame<T, BFloat16>()) {
    hn::Rebind<uint16_t, D> narrow;
    auto bits = hn::BitCast(hn::RebindToSigned<D>(),
                            hn::ShiftRight<16>(roundToBFloat16(d, v)));
    hn::StoreU(hn::DemoteTo(narrow, bits), narrow, &to->bits);
  } else if constexpr (kConvertsFloat16) {
    hn::Rebind<uint16_t, D> narrow;
    hn::StoreU(
        hn::BitCast(narrow, hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), v)),
        narrow, &to->bits);
  } else {
    float lanes[kLanes<D>];
    hn::StoreU(v, d, lanes);
    std::copy_n(lanes, kLanes<D>, to);
  }
}

/// Two vectors of bf16, as their even and their odd elements. That takes one
/// load and no shuffle.
template <typename D>
HWY_INLINE void loadEvenAndOdd(D d, const BFloat16 *from, hn::Vec<D> *to) {
#if HWY_TARGET != HWY_SCALAR
  hn::RebindToUnsigned<D> du;
  auto bits =
      hn::BitCast(du, hn::LoadU(hn::Repartition<uint16_t, D>(), &from->bits));
  keepInRegister(bits);
  to[0] = hn::BitCast(d, hn::ShiftLeft<16>(bits));
  to[1] = hn::BitCast(d, hn::And(bits, hn::Set(du, 0xFFFF0000)));
#endif
}

/// The inverse, for results of arithmetic, whose NaNs are quiet. With
/// `streams`, `to` is aligned, and is written past the caches.
template <typename D>
HWY_INLINE void storeEvenAndOdd(const hn::Vec<D> *from, D d, BFloat16 *to,
                                bool streams) {
#if HWY_TARGET != HWY_SCALAR
  hn::RebindToUnsigned<D> du;
  hn::Repartition<uint16_t, D> narrow;
  hn::Repartition<int16_t, D> di;
  auto even = hn::BitCast(du, from[0]), odd = hn::BitCast(du, from[1]);
  auto high = hn::OddEven(hn::BitCast(narrow, odd),
                          hn::BitCast(narrow, hn::ShiftRight<16>(even)));
  auto low = hn::OddEven(hn::BitCast(narrow, hn::ShiftLeft<16>(odd)),
                         hn::BitCast(narrow, even));
  // The carry out of low + 0x7FFF + (high & 1) rounds to the nearest even.
  auto bias =
      hn::Or(hn::And(high, hn::Set(narrow, 1)), hn::Set(narrow, 0x7FFE));
  auto carry = hn::ShiftRight<15>(hn::AverageRound(low, bias));
  // A NaN must not wrap around, whatever its sign.
  auto sum = hn::SaturatedAdd(hn::BitCast(di, high), hn::BitCast(di, carry));
  auto bits = hn::Max(high, hn::BitCast(narrow, sum));
  if (streams)
    hn::Stream(bits, narrow, &to->bits);
  else
    hn::StoreU(bits, narrow, &to->bits);
#endif
}

/// Makes GCC compute an address once. An index register in each of its uses
/// would split a load from its multiplication on Intel's cores.
template <typename T>
HWY_INLINE T *keepAddress(T *address) {
  asm("" : "+r"(address));
  return address;
}

/// `from[indices[i % kCount] * stride]` in each lane i, of at most 32 bytes.
/// The gather instruction takes twice as long on AMD's cores, and on Intel's
/// with the microcode against Downfall.
template <typename D, int kCount = kLanes<D>, typename T>
HWY_INLINE hn::Vec<D> gatherElements(D d, const T *from, const int32_t *indices,
                                     int64_t stride) {
  if constexpr (kCount == 1) {
    return hn::Set(d, hn::TFromD<D>(from[*indices * stride]));
  } else {
#if HWY_TARGET != HWY_SCALAR
    constexpr int kHalf = kCount / 2, kBytes = kHalf * sizeof(hn::TFromD<D>);
    auto even = gatherElements<D, kHalf>(d, from, indices, stride);
    auto odd = gatherElements<D, kHalf>(d, from, indices + kHalf, stride);
    if constexpr (kBytes == 16) {
      return hn::OddEvenBlocks(odd, even);
    } else {
      hn::Repartition<hwy::FloatFromSize<kBytes>, D> wide;
      return hn::BitCast(
          d, hn::OddEven(hn::BitCast(wide, odd), hn::BitCast(wide, even)));
    }
#endif
  }
}

/// Transposes a tile with sides of at most one vector's lanes.
template <typename T>
HWY_INLINE void transposeTile(const T *from, int64_t fromStride, int64_t rows,
                              int64_t columns, T *to, int64_t toStride) {
#if HWY_TARGET != HWY_SCALAR
  constexpr hn::ScalableTag<T> d;
  constexpr int lanes = kLanes<hn::ScalableTag<T>>;
  if (rows == lanes && columns == lanes) {
    hn::Vec<hn::ScalableTag<T>> v[lanes], next[lanes];
    SGRAD_UNROLL
    for (int i = 0; i < lanes; ++i)
      v[i] = hn::LoadU(d, from + i * fromStride);
    // Each round rotates the bits of an element's position by one.
    SGRAD_UNROLL
    for (int bit = 1; bit < lanes; bit *= 2) {
      SGRAD_UNROLL
      for (int i = 0; i < lanes / 2; ++i) {
        next[i] = hn::ConcatEven(d, v[2 * i + 1], v[2 * i]);
        next[lanes / 2 + i] = hn::ConcatOdd(d, v[2 * i + 1], v[2 * i]);
      }
      SGRAD_UNROLL
      for (int i = 0; i < lanes; ++i)
        v[i] = next[i];
    }
    SGRAD_UNROLL
    for (int i = 0; i < lanes; ++i)
      hn::StoreU(v[i], d, to + i * toStride);
    return;
  }
#endif
  for (int64_t i = 0; i < rows; ++i)
    for (int64_t j = 0; j < columns; ++j)
      to[j * toStride + i] = from[i * fromStride + j];
}

#define SGRAD_VECTOR_FUNCTOR(name, op)                                         \
  constexpr struct {                                                           \
    template <typename V>                                                      \
    HWY_INLINE V operator()(V lhs, V rhs) const {                              \
      return hn::op(lhs, rhs);                                                 \
    }                                                                          \
  } name
SGRAD_VECTOR_FUNCTOR(kAdd, Add);
SGRAD_VECTOR_FUNCTOR(kSub, Sub);
SGRAD_VECTOR_FUNCTOR(kMul, Mul);
SGRAD_VECTOR_FUNCTOR(kMax, Max);
#undef SGRAD_VECTOR_FUNCTOR

template <typename D, typename Combine>
HWY_INLINE hn::TFromD<D> foldLanes(D, hn::Vec<D> v, Combine combine) {
  if constexpr (kLanes<D> == 1) {
    return hn::GetLane(v);
  } else {
#if HWY_TARGET != HWY_SCALAR
    hn::Half<D> half;
    return foldLanes(
        half, combine(hn::LowerHalf(half, v), hn::UpperHalf(half, v)), combine);
#endif
  }
}

template <typename D>
HWY_INLINE hn::TFromD<D> sumLanes(D d, hn::Vec<D> v) {
  return foldLanes(d, v, kAdd);
}

#if HWY_TARGET != HWY_SCALAR
/// Adds the sum of the 128-bit blocks of `v` to the block at `to`.
template <typename D>
HWY_INLINE void addBlocks(D d, hn::Vec<D> v, hn::TFromD<D> *to) {
  if constexpr (kLanes<D> * sizeof(*to) == 16) {
    hn::StoreU(hn::Add(hn::LoadU(d, to), v), d, to);
  } else {
    hn::Half<D> half;
    addBlocks(half, hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)),
              to);
  }
}

/// Halves the lanes of `a` and of `b` by adding, and interleaves the results.
template <typename D>
HWY_INLINE hn::Vec<D> foldPair(D d, hn::Vec<D> a, hn::Vec<D> b) {
  return hn::Add(hn::InterleaveLower(d, a, b), hn::InterleaveUpper(d, a, b));
}
#endif

/// Adds the sum of the lanes of `v[i]` to `to[i]`, for four vectors that share
/// their shuffles.
template <typename D>
HWY_INLINE void addLaneSums4(D d, const hn::Vec<D> *v, hn::TFromD<D> *to) {
  if constexpr (kLanes<D> * sizeof(*to) < 16) {
    for (int i = 0; i < 4; ++i)
      to[i] += sumLanes(d, v[i]);
#if HWY_TARGET != HWY_SCALAR
  } else if constexpr (sizeof(*to) == 8) {
    addBlocks(d, foldPair(d, v[0], v[1]), to);
    addBlocks(d, foldPair(d, v[2], v[3]), to + 2);
  } else {
    addBlocks(d, foldPair(d, foldPair(d, v[0], v[2]), foldPair(d, v[1], v[3])),
              to);
#endif
  }
}

/// The sum of the lanes of `v`, rounded as `addLaneSums4` rounds it.
template <typename D>
HWY_INLINE hn::TFromD<D> sumLanesAsOfFour(D d, hn::Vec<D> v) {
  hn::Vec<D> four[] = {v, v, v, v};
  hn::TFromD<D> sums[4] = {};
  addLaneSums4(d, four, sums);
  return sums[0];
}

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // SPARSEGRAD_CPU_SIMD_INL_H
