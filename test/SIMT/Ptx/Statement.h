//===- Statement.h - An instruction as it is written ------------*- C++ -*-===//
//
// A decoder takes the modifiers that it models. One that is left over is
// refused, so nothing runs with a meaning that the interpreter has ignored.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_SIMT_PTX_STATEMENT_H
#define SPARSEGRAD_SIMT_PTX_STATEMENT_H

#include "Lexer.h"
#include "Warp.h"

namespace simt::ptx {

inline Word getLowBits(unsigned count) {
  return count >= 64 ? ~Word(0) : (Word(1) << count) - 1;
}

struct Type {
  enum Kind { Unsigned, Signed, Float, BFloat };

  Type(Kind kind, unsigned bits, unsigned count = 1)
      : kind(kind), bits(bits), count(count), mask(getLowBits(bits)),
        sign(kind == Signed ? Word(1) << (bits - 1) : 0) {}
  /// From its name without the dot. Untyped bits and predicates are unsigned.
  static std::optional<Type> parse(std::string_view name);

  bool isFloat() const { return kind == Float || kind == BFloat; }
  unsigned getBytes() const { return bits * count / 8; }
  /// An integer's value in 64 bits.
  Word extend(Word word) const { return ((word & mask) ^ sign) - sign; }
  /// An unsigned number that compares as the integer does.
  Word getOrder(Word word) const { return (word & mask) ^ sign; }

  Kind kind;
  /// A packed type has a `count` of two, each of that many bits.
  unsigned bits, count;
  Word mask, sign;
};

struct Operand {
  /// Several for `{a, b}` and `a|b`, and for a parameter of over eight bytes.
  std::vector<RegisterId> registers;
  /// Present for `[base+offset]`.
  std::optional<int64_t> offset;
};

class Statement {
public:
  /// `mnemonic` is the opcode with its modifiers.
  Statement(std::string_view mnemonic, std::vector<Operand> operands);

  bool take(std::string_view modifier);
  /// The first type that is left.
  std::optional<Type> peekType() const;
  Type takeType();

  void expectOperands(size_t count) const;
  /// An operand that is a single register.
  RegisterId get(size_t index) const;

  /// Sets the first operand in each lane to `compute` of the `N` others.
  template <size_t N, typename F>
  Action map(F compute) const {
    expectOperands(N + 1);
    return mapTo(get(0), compute, std::make_index_sequence<N>());
  }
  template <typename F, size_t... I>
  Action mapTo(RegisterId result, F compute, std::index_sequence<I...>) const {
    std::array<RegisterId, sizeof...(I)> ids = {get(I + 1)...};
    return [=](Warp &warp, Lanes lanes) {
      // A copy, which the stores below cannot be thought to change.
      F local = compute;
      Word *target = warp[result].data();
      std::array<const Word *, sizeof...(I)> sources = {warp[ids[I]].data()...};
      forEachLane(lanes, [&](size_t lane) {
        target[lane] = local(sources[I][lane]...);
      });
    };
  }

  /// Finds the instruction's meaning, or refuses it.
  Action decode();

  std::string_view opcode;
  std::vector<Operand> operands;
  /// What decoding finds besides: `Block::members`, and the `Block::cost`.
  std::optional<RegisterId> members;
  unsigned cost = 1;

private:
  std::string_view mnemonic;
  std::vector<std::string_view> modifiers;
};

/// Each gives null for an opcode that is not of its family.
Action decodeMove(Statement &statement);
Action decodeAccess(Statement &statement);
Action decodeExchange(Statement &statement);
Action decodeComparison(Statement &statement);
Action decodeConversion(Statement &statement);
Action decodeFloatArithmetic(Statement &statement);
Action decodeIntegerArithmetic(Statement &statement);

} // namespace simt::ptx

#endif // SPARSEGRAD_SIMT_PTX_STATEMENT_H
