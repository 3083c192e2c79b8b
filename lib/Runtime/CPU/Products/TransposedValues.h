//===- TransposedValues.h - Values in a transpose's order -------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_PRODUCTS_TRANSPOSEDVALUES_H
#define SPARSEGRAD_RUNTIME_CPU_PRODUCTS_TRANSPOSEDVALUES_H

#include "RowPlan.h"

#include <algorithm>

namespace sgrad::runtime::cpu {

/// Sets `to[i - begin]` to `from[sources[i] * stride]`, for i in [begin, end).
template <typename T>
void gatherValues(const T *from, int64_t stride, const Array<int32_t> &sources,
                  int64_t begin, int64_t end, T *to) {
  // Most of these reads hit, so the core alone would overlap few of the misses.
  constexpr int64_t kAhead = 192, kMinPrefetchedBytes = 5 << 18;
  const int32_t *source = sources.data();
  int64_t i = begin;
  if (sources.size() * stride * int64_t(sizeof(T)) >= kMinPrefetchedBytes) {
    for (int64_t stop = std::min(end, sources.size() - kAhead); i < stop; ++i) {
      __builtin_prefetch(from + source[i + kAhead] * stride);
      *to++ = from[source[i] * stride];
    }
  }
  for (; i < end; ++i)
    *to++ = from[source[i] * stride];
}

/// Whether all of `values` have the same bits, as an unweighted graph's do.
bool areAllEqual(CPUDevice &device, const Buffer &values);

/// `values` [entries, H] in the order of a transposed plan.
Buffer toPlanOrder(CPUDevice &device, const RowPlan &plan,
                   const Buffer &values);
/// The inverse.
void toPatternOrder(CPUDevice &device, const RowPlan &plan, const Buffer &from,
                    const Buffer &to);

/// `toPlanOrder`, if the plan has it from an earlier call with these values, or
/// keeps it for later ones. Otherwise the result is absent.
Buffer recallPlanOrder(CPUDevice &device, const RowPlan &plan,
                       const Buffer &values);

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_PRODUCTS_TRANSPOSEDVALUES_H
