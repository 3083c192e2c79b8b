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

#include <hwy/highway.h>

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

/// Loads stored elements into a vector of their accumulator type.
template <typename D, typename T>
HWY_INLINE hn::Vec<D> loadWidened(D d, const T *from) {
  if constexpr (hwy::IsSame<T, hn::TFromD<D>>())
    return hn::LoadU(d, from);
  else
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>(), from));
}

template <typename D, typename T>
HWY_INLINE void storeRounded(hn::Vec<D> v, D d, T *to) {
  if constexpr (hwy::IsSame<T, hn::TFromD<D>>())
    hn::StoreU(v, d, to);
  else
    hn::StoreU(hn::DemoteTo(hn::Rebind<T, D>(), v), hn::Rebind<T, D>(), to);
}

/// Stops GCC from loading a vector again for each of its uses.
template <typename V>
HWY_INLINE void keepInRegister(V &v) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  asm("" : "+v"(v.raw));
#endif
}

template <typename D>
HWY_INLINE hn::TFromD<D> sumLanes(D d, hn::Vec<D> v) {
  if constexpr (kLanes<D> == 1) {
    return hn::GetLane(v);
  } else {
#if HWY_TARGET != HWY_SCALAR
    hn::Half<D> half;
    return sumLanes(half,
                    hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
#endif
  }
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

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // SPARSEGRAD_CPU_SIMD_INL_H
