//===- Detour.h - Routes that reuse gathered rows sooner --------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_PRODUCTS_DETOUR_H
#define SPARSEGRAD_RUNTIME_CPU_PRODUCTS_DETOUR_H

#include "RowPlan.h"

namespace sgrad::runtime::cpu {

/// The bytes of a dense row that a panel is sized for.
constexpr int64_t kBandBytes = 256;

/// The width of the panels into which `getDetour` cuts the plan's segments, or
/// 0 if the matrix is too sparse for that, and they stay whole.
int64_t choosePanelColumns(const RowPlan &plan);

/// About how long the first `getDetour` takes.
double estimateDetourSeconds(const RowPlan &plan);

/// Another route through the plan's entries, in which each sum keeps the order
/// of its terms. Memoised.
const Route &getDetour(CPUDevice &device, const RowPlan &plan);

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_PRODUCTS_DETOUR_H
