//===- OldLibgcc.cpp - What compiled code misses in an old libgcc_s -------===//
//
// LLVM calls these where an x86 processor cannot convert an f16 itself. The
// system has them only from GCC 12 on.
//
//===----------------------------------------------------------------------===//

#include "SparseGrad/Runtime/Half.h"

#include <cmath>

using sgrad::runtime::Float16;
using sgrad::runtime::detail::castBits;

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

float __extendhfsf2(_Float16 value) { return castBits<Float16>(value); }

_Float16 __truncsfhf2(float value) {
  return castBits<_Float16>(Float16(value));
}

_Float16 __truncdfhf2(double value) {
  // The first rounding is to an odd number, so that the second sees no false
  // tie.
  auto narrow = static_cast<float>(value);
  auto bits = castBits<uint32_t>(narrow);
  if (narrow != value)
    bits = (bits - (std::abs(narrow) > std::abs(value))) | 1;
  return __truncsfhf2(castBits<float>(bits));
}

} // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
