//===- Integers.cpp - Arithmetic on integers and bits ---------------------===//

#include "Statement.h"

#include <algorithm>

namespace simt::ptx {
namespace {

using Wide = unsigned __int128;

/// The upper half of the product.
Word multiplyHigh(Type type, Word a, Word b) {
  auto widen = [&](Word word) {
    return type.sign ? Wide(int64_t(type.extend(word))) : type.extend(word);
  };
  return widen(a) * widen(b) >> type.bits;
}

/// The sums of extended precision, which take or leave a carry or a borrow.
Action decodeCarrying(Statement &s, Type type, bool readsCarry,
                      bool writesCarry) {
  std::string_view name = s.opcode.substr(0, 3);
  bool multiplies = name == "mad", subtracts = name == "sub";
  bool isHigh = multiplies && s.take("hi");
  if (multiplies && !isHigh && !s.take("lo"))
    return nullptr;
  size_t last = multiplies ? 3 : 2;
  s.expectOperands(last + 1);
  return [=, result = s.get(0), first = s.get(1), second = s.get(2),
          addend = s.get(last)](Warp &warp, Lanes lanes) {
    forEachLane(lanes, [&](size_t lane) {
      Word a = warp[first][lane], b = warp[second][lane];
      if (multiplies)
        a = isHigh ? multiplyHigh(type, a, b) : a * b;
      Wide lhs = a & type.mask, rhs = warp[addend][lane] & type.mask;
      rhs += readsCarry ? warp[kCarry][lane] & 1 : 0;
      Wide sum = subtracts ? lhs - rhs : lhs + rhs;
      warp[result][lane] = sum;
      if (writesCarry)
        warp[kCarry][lane] = sum >> type.bits;
    });
  };
}

/// `mul`, or `mad` with its addend.
template <typename F>
Action multiply(Statement &s, F product) {
  if (s.opcode == "mul")
    return s.map<2>(product);
  return s.map<3>([=](Word a, Word b, Word c) { return product(a, b) + c; });
}

Action decodeProduct(Statement &s, Type type) {
  if (s.take("lo"))
    return multiply(s, [](Word a, Word b) { return a * b; });
  if (s.take("hi"))
    return multiply(s,
                    [=](Word a, Word b) { return multiplyHigh(type, a, b); });
  if (s.take("wide"))
    return multiply(
        s, [=](Word a, Word b) { return type.extend(a) * type.extend(b); });
  return nullptr;
}

/// Division by zero does not trap on a GPU, and has no specified result.
Word divide(Type type, Word a, Word b) {
  a = type.extend(a);
  b = type.extend(b);
  if (b == 0)
    return ~Word(0);
  if (!type.sign)
    return a / b;
  return int64_t(b) == -1 ? -a : int64_t(a) / int64_t(b);
}

Word shiftRight(Type type, Word a, Word count) {
  Word fill = a & type.sign ? ~Word(0) : 0;
  return count >= 64 ? fill : ((type.extend(a) ^ fill) >> count) ^ fill;
}

Word extractField(Type type, Word a, Word start, Word length) {
  if (length == 0)
    return 0;
  return Type(type.kind, std::min<Word>(length, 64))
      .extend(shiftRight(type, a, start));
}

/// Each digit of `choices` picks one of eight bytes, or spreads its sign.
Word permuteBytes(Word low, Word high, Word choices) {
  Word bytes = high << 32 | uint32_t(low), result = 0;
  for (unsigned i = 0; i < 4; ++i, choices >>= 4) {
    Word byte = bytes >> (choices & 7) * 8 & 0xFF;
    result |= (choices & 8 ? (byte >> 7) * 0xFF : byte) << i * 8;
  }
  return result;
}

/// The number of bits up to the highest that is set.
Word getWidth(Word word) { return word ? 64 - __builtin_clzll(word) : 0; }

Action decodeFunnelShift(Statement &s) {
  bool isLeft = s.take("l"), wraps = s.take("wrap");
  if (!(isLeft || s.take("r")) || !(wraps || s.take("clamp")))
    return nullptr;
  return s.map<3>([=](Word low, Word high, uint32_t count) {
    Word both = high << 32 | uint32_t(low);
    count = wraps ? count & 31 : std::min(count, 32U);
    return both >> (isLeft ? 32 - count : count);
  });
}

Action decodeBitwise(Statement &s, Type type) {
  std::string_view name = s.opcode;
  if (name == "and")
    return s.map<2>([](Word a, Word b) { return a & b; });
  if (name == "or")
    return s.map<2>([](Word a, Word b) { return a | b; });
  if (name == "xor")
    return s.map<2>([](Word a, Word b) { return a ^ b; });
  if (name == "not")
    return s.map<1>([](Word a) { return ~a; });
  if (name == "shl")
    return s.map<2>([](Word a, Word count) {
      count &= UINT32_MAX;
      return count >= 64 ? 0 : a << count;
    });
  if (name == "shr")
    return s.map<2>([=](Word a, Word count) {
      return shiftRight(type, a, count & UINT32_MAX);
    });
  if (name == "shf")
    return decodeFunnelShift(s);
  if (name == "bfe")
    return s.map<3>([=](Word a, uint8_t start, uint8_t length) {
      return extractField(type, a, start, length);
    });
  if (name == "bfi")
    return s.map<4>([](Word field, Word a, uint8_t start, uint8_t length) {
      if (start >= 64)
        return a;
      Word place = getLowBits(length) << start;
      return (a & ~place) | (field << start & place);
    });
  if (name == "prmt")
    return s.map<3>(permuteBytes);
  if (name == "popc")
    return s.map<1>(
        [=](Word a) { return __builtin_popcountll(a & type.mask); });
  if (name == "clz")
    return s.map<1>(
        [=](Word a) { return type.bits - getWidth(a & type.mask); });
  if (name == "brev")
    return s.map<1>([=](Word a) {
      Word reversed = 0;
      for (unsigned bit = 0; bit < type.bits; ++bit)
        reversed = reversed << 1 | (a >> bit & 1);
      return reversed;
    });
  return nullptr;
}

} // namespace

Action decodeIntegerArithmetic(Statement &s) {
  std::string_view name = s.opcode;
  if (name == "trap")
    return [](Warp &, Lanes) { fault("a kernel trapped"); };
  if (!s.peekType())
    return nullptr;
  Type type = s.takeType();

  bool readsCarry = name == "addc" || name == "subc" || name == "madc";
  if (readsCarry || name == "add" || name == "sub" || name == "mad")
    if (bool writesCarry = s.take("cc"); readsCarry || writesCarry)
      return decodeCarrying(s, type, readsCarry, writesCarry);
  if (name == "add")
    return s.map<2>([](Word a, Word b) { return a + b; });
  if (name == "sub")
    return s.map<2>([](Word a, Word b) { return a - b; });
  if (name == "mul" || name == "mad")
    return decodeProduct(s, type);
  if (name == "div")
    return s.map<2>([=](Word a, Word b) { return divide(type, a, b); });
  if (name == "rem")
    return s.map<2>([=](Word a, Word b) { return a - divide(type, a, b) * b; });
  if (name == "neg")
    return s.map<1>([](Word a) { return -a; });
  if (name == "abs")
    return s.map<1>([=](Word a) { return a & type.sign ? -a : a; });
  if (name == "min")
    return s.map<2>([=](Word a, Word b) {
      return type.getOrder(a) < type.getOrder(b) ? a : b;
    });
  if (name == "max")
    return s.map<2>([=](Word a, Word b) {
      return type.getOrder(a) > type.getOrder(b) ? a : b;
    });
  return decodeBitwise(s, type);
}

} // namespace simt::ptx
