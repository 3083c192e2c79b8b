//===- Floats.cpp - Arithmetic on floats ----------------------------------===//
//
// An approximate instruction is as exact here as the C library, unless the
// manual says what it drops.
//
//===----------------------------------------------------------------------===//

#include "Formats.h"

namespace simt::ptx {
namespace {

/// As `Statement::map`, where `compute` takes and gives floats.
template <size_t N, typename F>
Action mapFloats(Statement &s, Type type, F compute) {
  return withFormat(type, s.take("ftz"), [&](auto format) {
    auto once = [=](auto... words) {
      return format.write(compute(format.read(words)...));
    };
    if constexpr (std::is_same_v<decltype(format), HalfFormat>)
      if (type.count > 1)
        return s.map<N>([=](auto... words) {
          return once(words...) | once(words >> 16 ...) << 16;
        });
    return s.map<N>(once);
  });
}

Action decodeExtreme(Statement &s, Type type) {
  return mapFloats<2>(
      s, type,
      [isMin = s.opcode == "min", keepsNaN = s.take("NaN")](auto a, auto b) {
        if (std::isnan(a) || std::isnan(b))
          return std::isnan(a) == keepsNaN ? a : b;
        bool isLess = a == b ? std::signbit(a) : a < b;
        return isLess == isMin ? a : b;
      });
}

Action decodeApproximation(Statement &s, Type type) {
  std::string_view name = s.opcode;
  // The reciprocal of a large divisor is flushed.
  if (name == "div")
    return mapFloats<2>(s, type, [](auto a, auto b) {
      return std::abs(b) > 0x1p126F ? a * (0 / b) : a / b;
    });

  static const auto &functions =
      *new std::map<std::string_view, double (*)(double)>{
          {"rcp", [](double x) { return 1 / x; }},
          {"rsqrt", [](double x) { return 1 / std::sqrt(x); }},
          {"sqrt", std::sqrt},
          {"ex2", std::exp2},
          {"lg2", std::log2},
          {"sin", std::sin},
          {"cos", std::cos},
          {"tanh", std::tanh}};
  auto found = functions.find(name);
  if (found == functions.end())
    return nullptr;
  auto function = found->second;
  // These only start an iteration, and use the upper half of each number.
  if (type.bits == 64 && s.take("ftz"))
    return s.map<1>([=](Word a) {
      NativeFormat<double, uint64_t> format{/*flushes=*/true};
      Word upper = ~getLowBits(32);
      return format.write(function(format.read(a & upper))) & upper;
    });
  return mapFloats<1>(s, type, function);
}

Action decodeRounded(Statement &s, Type type) {
  std::string_view name = s.opcode;
  if (name == "add")
    return mapFloats<2>(s, type, [](auto a, auto b) { return a + b; });
  if (name == "sub")
    return mapFloats<2>(s, type, [](auto a, auto b) { return a - b; });
  if (name == "mul")
    return mapFloats<2>(s, type, [](auto a, auto b) { return a * b; });
  if (name == "fma" || name == "mad")
    return mapFloats<3>(
        s, type, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
  if (name == "div") {
    s.take("full");
    return mapFloats<2>(s, type, [](auto a, auto b) { return a / b; });
  }
  if (name == "rcp")
    return mapFloats<1>(s, type, [](auto a) { return 1 / a; });
  if (name == "sqrt")
    return mapFloats<1>(s, type, [](auto a) { return std::sqrt(a); });
  return nullptr;
}

} // namespace

Action decodeFloatArithmetic(Statement &s) {
  Type type = s.takeType();
  std::string_view name = s.opcode;
  if (name == "neg")
    return mapFloats<1>(s, type, [](auto a) { return -a; });
  if (name == "abs")
    return mapFloats<1>(s, type, [](auto a) { return std::abs(a); });
  if (name == "copysign")
    return s.map<2>([sign = Word(1) << (type.bits - 1)](Word a, Word b) {
      return (a & sign) | (b & ~sign);
    });
  if (name == "min" || name == "max")
    return decodeExtreme(s, type);
  if (s.take("approx"))
    return decodeApproximation(s, type);
  return takeClamp(s, type,
                   inRoundingMode(takeRounding(s), decodeRounded(s, type)));
}

} // namespace simt::ptx
