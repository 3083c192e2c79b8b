//===- Conversions.cpp - The instruction cvt ------------------------------===//

#include "Formats.h"

namespace simt::ptx {

static Action convertInteger(Statement &s, Type to, Type from) {
  if (!to.isFloat())
    return s.map<1>([=](Word a) { return to.extend(from.extend(a)); });
  Action action = withFormat(to, s.take("ftz"), [&](auto format) {
    using Value = typename decltype(format)::Value;
    return s.map<1>([=](Word a) {
      a = from.extend(a);
      return format.write(from.sign ? Value(int64_t(a)) : Value(a));
    });
  });
  return inRoundingMode(takeRounding(s), std::move(action));
}

/// Clamps a whole number to the range of `to`.
static Word saturate(double value, Type to, Type from) {
  if (std::isnan(value))
    return to.bits == 64 || from.bits == 64 ? Word(1) << (to.bits - 1) : 0;
  Word greatest = to.mask ^ to.sign;
  if (value >= double(greatest))
    return greatest;
  if (value <= -double(to.sign))
    return to.sign;
  return to.sign ? Word(int64_t(value)) : Word(value);
}

static Action convertFloat(Statement &s, Type to, Type from) {
  // Of the two types, `.ftz` bears only on f32.
  bool flushes = s.take("ftz");
  std::optional<int> toWhole = takeRounding(s, "i");
  Action action = withFormat(from, flushes && from.bits == 32, [&](auto in) {
    auto read = [=](Word a) -> double {
      return toWhole ? std::nearbyint(in.read(a)) : in.read(a);
    };
    if (!to.isFloat())
      return !toWhole ? Action() : s.map<1>([=](Word a) {
        return to.extend(saturate(read(a), to, from));
      });
    return withFormat(to, flushes && to.bits == 32, [&](auto out) {
      auto once = [=](Word a) { return out.write(read(a)); };
      if constexpr (std::is_same_v<decltype(out), HalfFormat>)
        if (to.count > 1)
          return s.map<2>([=](Word high, Word low) {
            return once(high) << 16 | once(low);
          });
      return s.map<1>(once);
    });
  });
  return inRoundingMode(toWhole ? toWhole : takeRounding(s), std::move(action));
}

Action decodeConversion(Statement &s) {
  if (s.opcode != "cvt")
    return nullptr;
  Type to = s.takeType(), from = s.takeType();
  if (from.count > 1 || (to.count > 1 && !from.isFloat()))
    refuse("a packed conversion takes two single floats");
  Action action =
      from.isFloat() ? convertFloat(s, to, from) : convertInteger(s, to, from);
  if (!action)
    refuse("a conversion of a float to an integer needs a rounding mode");
  return to.isFloat() ? takeClamp(s, to, std::move(action)) : action;
}

} // namespace simt::ptx
