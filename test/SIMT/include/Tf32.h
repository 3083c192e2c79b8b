//===- Tf32.h - The tensor cores' f32 ---------------------------*- C++ -*-===//

#ifndef SPARSEGRAD_SIMT_TF32_H
#define SPARSEGRAD_SIMT_TF32_H

#include "SparseGrad/Runtime/Half.h"

#include <cmath>

namespace simt {

/// To the nearest, and a tie away from zero.
inline float roundToTf32(float value) {
  using sgrad::runtime::detail::castBits;
  uint32_t bits = (castBits<uint32_t>(value) + 0x1000) & ~0x1FFFU;
  return std::isnan(value) ? value : castBits<float>(bits);
}

} // namespace simt

#endif // SPARSEGRAD_SIMT_TF32_H
