//===- Formats.h - Floats, and their bits in a register ---------*- C++ -*-===//
//
// A format reads a register as a `Value` of the host, and writes one back. The
// host's arithmetic does the rest, in the instruction's rounding mode.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_SIMT_PTX_FORMATS_H
#define SPARSEGRAD_SIMT_PTX_FORMATS_H

#include "Statement.h"

#include <cmath>
#include <cstring>
#include <limits>

namespace simt::ptx {

/// f32 or f64.
template <typename T, typename Bits>
struct NativeFormat {
  using Value = T;

  T flush(T value) const {
    return flushes && std::abs(value) < std::numeric_limits<T>::min()
               ? std::copysign(T(0), value)
               : value;
  }
  T read(Word word) const {
    Bits bits = word;
    T value = 0;
    std::memcpy(&value, &bits, sizeof(T));
    return flush(value);
  }
  /// A GPU's NaN has all bits set but the sign.
  Word write(T value) const {
    value = flush(value);
    Bits bits = 0;
    std::memcpy(&bits, &value, sizeof(T));
    return std::isnan(value) ? ~Bits(0) >> 1 : bits;
  }

  /// Whether subnormal numbers become zeros.
  bool flushes;
};

/// f16 or bf16.
struct HalfFormat {
  using Value = double;

  double read(Word word) const;
  Word write(double value) const;

  int fractionBits;
  bool flushes;
};

template <typename F>
Action withFormat(Type type, bool flushes, F decode) {
  if (type.bits == 64)
    return decode(NativeFormat<double, uint64_t>{flushes});
  if (type.bits == 32)
    return decode(NativeFormat<float, uint32_t>{flushes});
  return decode(HalfFormat{type.kind == Type::BFloat ? 7 : 10, flushes});
}

/// Takes `.rn`, `.rz`, `.rm` or `.rp`, each with `suffix`, as a mode of
/// <cfenv>.
std::optional<int> takeRounding(Statement &statement,
                                const std::string &suffix = "");
/// Runs `action` in that mode.
Action inRoundingMode(std::optional<int> mode, Action action);
/// Takes `.sat` or `.relu`, and clamps the float result of `action` to suit.
Action takeClamp(Statement &statement, Type type, Action action);

} // namespace simt::ptx

#endif // SPARSEGRAD_SIMT_PTX_FORMATS_H
