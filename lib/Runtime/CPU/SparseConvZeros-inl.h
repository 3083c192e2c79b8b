//===- SparseConvZeros-inl.h - Skipping features that are zero --*- C++ -*-===//
//
// After a ReLU, half of a convolution's features are zero. A row of its result
// and a row of its weights' gradient are both sums of other rows that features
// scale, so both can visit just the terms that a bit mask lists. Each term then
// costs a load for each multiplication, which pays on wide rows only.
//
//===----------------------------------------------------------------------===//

#if defined(SPARSEGRAD_CPU_SPARSECONVZEROS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPARSEGRAD_CPU_SPARSECONVZEROS_INL_H
#undef SPARSEGRAD_CPU_SPARSECONVZEROS_INL_H
#else
#define SPARSEGRAD_CPU_SPARSECONVZEROS_INL_H
#endif

#include "CPU/Algorithms.h"
#include "CPU/Simd-inl.h"

#include <cmath>

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

inline long knob(const char *name, long fallback) { // KNOB
  const char *value = getenv(name);                 // KNOB
  return value ? atol(value) : fallback;            // KNOB
} // KNOB

/// The most terms of one sum.
constexpr int64_t kMaskBits = 32;

/// The share of zeros in a few rows of `x`.
template <typename T>
double estimateZeros(const Buffer &x) {
  int64_t rows = x.getSize(0), width = x.getSize(1), zeros = 0;
  int64_t samples = std::min<int64_t>(rows, 64);
  for (int64_t i = 0; i < samples; ++i) {
    const T *row = x.getData<T>() + i * rows / samples * width;
    zeros += std::count(row, row + width, T(0));
  }
  return double(zeros) / std::max<int64_t>(samples * width, 1);
}

/// The vectors in each panel of rows of `width` elements, or 0 if it does not
/// pay to skip the zeros of `x`. A mask has `terms` bits. `others` is what `x`
/// multiplies: if that is not finite, a zero must still give its NaN.
template <typename T>
int64_t chooseSkippingPanel(CPUDevice &device, const Buffer &x,
                            const Buffer &others, int64_t width,
                            int64_t terms) {
  for (int64_t vectors : {12, 8, 6, 4}) {
    if (width % (vectors * kLanes<hn::ScalableTag<Accumulator<T>>>))
      continue;
    if (vectors > knob("MAXV", 12))
      continue; // KNOB
    // In vector instructions: a term's loads, and a sum's start and end.
    double kept = terms * (1 - estimateZeros<T>(x));
    if (long k = knob("SKIP", -1); k >= 0) {
      if (!k)
        return 0;
    } else // KNOB
      if (kept * (vectors + 1) + 2 * vectors + 24 > terms * vectors)
        return 0;
    const T *data = others.getData<T>();
    auto isWild = [=](int64_t i) { return !std::isfinite(data[i]); };
    return findFirst(device, others.getNumElements(), isWild) < 0 ? vectors : 0;
  }
  return 0;
}

/// Calls `fn` with such a number of vectors as a constant.
template <typename Fn>
void dispatchPanel(int64_t vectors, const Fn &fn) {
  switch (vectors) {
  case 12:
    return fn(std::integral_constant<int, 12>());
  case 8:
    return fn(std::integral_constant<int, 8>());
  case 6:
    return fn(std::integral_constant<int, 6>());
  default:
    return fn(std::integral_constant<int, 4>());
  }
}

/// Adds `getFactor(k)` times the panel `getRow(k)` to the panel `to`, for each
/// bit k of `mask`. If `isBlank`, it sets `to` instead.
template <int kVectors, typename A, typename Factor, typename Row>
HWY_INLINE void addTerms(uint32_t mask, const Factor &getFactor,
                         const Row &getRow, A *to, bool isBlank) {
  constexpr hn::ScalableTag<A> d;
  constexpr int64_t width = kLanes<hn::ScalableTag<A>>;
  // Fewer than eight sums cannot hide the latency of adding.
  constexpr int kChains = kVectors < 8 ? 2 : 1;
  hn::Vec<hn::ScalableTag<A>> sums[kChains][kVectors];
  SGRAD_UNROLL
  for (int i = 0; i < kChains * kVectors; ++i)
    sums[i / kVectors][i % kVectors] = hn::Zero(d);
  auto addTerm = [&](int chain) SGRAD_INLINE_LAMBDA {
    uint64_t k = __builtin_ctzll(mask);
    mask &= mask - 1;
    auto factor = hn::Set(d, A(getFactor(k)));
    const auto *row = keepAddress(getRow(k));
    SGRAD_UNROLL
    for (int v = 0; v < kVectors; ++v)
      sums[chain][v] =
          hn::MulAdd(factor, loadWidened(d, row + v * width), sums[chain][v]);
  };
  while (mask) {
    addTerm(0);
    if (!mask)
      break;
    addTerm(kChains - 1);
  }
  SGRAD_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    auto sum =
        kChains > 1 ? hn::Add(sums[0][v], sums[kChains - 1][v]) : sums[0][v];
    A *at = to + v * width;
    hn::StoreU(isBlank ? sum : hn::Add(sum, hn::LoadU(d, at)), d, at);
  }
}

template <typename T>
HWY_INLINE void prefetchRow(const T *row, int64_t count) {
  for (int64_t i = 0; i < count; i += 64 / sizeof(T))
    __builtin_prefetch(row + i);
}

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // SPARSEGRAD_CPU_SPARSECONVZEROS_INL_H
