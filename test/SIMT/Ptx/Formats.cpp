//===- Formats.cpp - Floats, and their bits in a register -----------------===//

#include "Formats.h"

#include <algorithm>
#include <cfenv>

namespace simt::ptx {

static constexpr Word kHalfSign = 0x8000, kHalfNaN = 0x7FFF;

static int getBias(int fractionBits) { return (1 << (14 - fractionBits)) - 1; }

double HalfFormat::read(Word word) const {
  int bias = getBias(fractionBits);
  int exponent = (word & ~kHalfSign & 0xFFFF) >> fractionBits;
  Word fraction = word & getLowBits(fractionBits);
  double size = 0;
  if (exponent > 2 * bias)
    size = fraction ? NAN : INFINITY;
  else if (exponent > 0)
    size = std::ldexp(fraction | 1 << fractionBits,
                      exponent - bias - fractionBits);
  else if (!flushes)
    size = std::ldexp(fraction, 1 - bias - fractionBits);
  return word & kHalfSign ? -size : size;
}

Word HalfFormat::write(double value) const {
  if (std::isnan(value))
    return kHalfNaN;
  int bias = getBias(fractionBits);
  Word sign = std::signbit(value) ? kHalfSign : 0;
  Word infinity = Word(2 * bias + 1) << fractionBits;
  if (std::isinf(value))
    return sign | infinity;
  // Whatever is too large rounds as a number just short of the next power does.
  double limit = std::nextafter(std::ldexp(1.0, bias + 1), 0);
  value = std::clamp(value, -limit, limit);
  int exponent = std::max(std::ilogb(value), 1 - bias);
  // The leading one adds to the exponent's field, as does a carry.
  Word steps =
      std::abs(std::nearbyint(std::ldexp(value, fractionBits - exponent)));
  Word size = (Word(exponent + bias - 1) << fractionBits) + steps;
  return sign | (flushes && size >> fractionBits == 0 ? 0 : size);
}

std::optional<int> takeRounding(Statement &s, const std::string &suffix) {
  for (auto [name, mode] : {std::pair{"rn", FE_TONEAREST},
                            {"rz", FE_TOWARDZERO},
                            {"rm", FE_DOWNWARD},
                            {"rp", FE_UPWARD}})
    if (s.take(name + suffix))
      return mode;
  return std::nullopt;
}

Action inRoundingMode(std::optional<int> mode, Action action) {
  if (!action || !mode || *mode == FE_TONEAREST)
    return action;
  return [mode, action = std::move(action)](Warp &warp, Lanes lanes) {
    std::fesetround(*mode);
    action(warp, lanes);
    std::fesetround(FE_TONEAREST);
  };
}

Action takeClamp(Statement &s, Type type, Action action) {
  bool saturates = s.take("sat");
  if (!action || !(saturates || s.take("relu")))
    return action;
  return withFormat(type, /*flushes=*/false, [&](auto format) -> Action {
    using Value = typename decltype(format)::Value;
    auto clamp = [=](Word word) {
      Value value = format.read(word);
      if (saturates)
        return format.write(value > 0 ? std::min<Value>(value, 1) : 0);
      return format.write(value <= 0 ? 0 : value);
    };
    return [=, result = s.get(0)](Warp &warp, Lanes lanes) {
      action(warp, lanes);
      forEachLane(lanes, [&](size_t lane) {
        Word &word = warp[result][lane];
        word = clamp(word) | (type.count > 1 ? clamp(word >> 16) << 16 : 0);
      });
    };
  });
}

} // namespace simt::ptx
