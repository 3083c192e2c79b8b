//===- Statement.cpp - An instruction as it is written --------------------===//

#include "Statement.h"

#include <algorithm>

namespace simt::ptx {

std::optional<Type> Type::parse(std::string_view name) {
  static const auto &types = *new std::map<std::string_view, Type>{
      {"pred", {Unsigned, 1}},    {"b8", {Unsigned, 8}},
      {"b16", {Unsigned, 16}},    {"b32", {Unsigned, 32}},
      {"b64", {Unsigned, 64}},    {"u8", {Unsigned, 8}},
      {"u16", {Unsigned, 16}},    {"u32", {Unsigned, 32}},
      {"u64", {Unsigned, 64}},    {"s8", {Signed, 8}},
      {"s16", {Signed, 16}},      {"s32", {Signed, 32}},
      {"s64", {Signed, 64}},      {"f16", {Float, 16}},
      {"f32", {Float, 32}},       {"f64", {Float, 64}},
      {"f16x2", {Float, 16, 2}},  {"bf16", {BFloat, 16}},
      {"bf16x2", {BFloat, 16, 2}}};
  auto found = types.find(name);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

Statement::Statement(std::string_view mnemonic, std::vector<Operand> operands)
    : opcode(mnemonic.substr(0, mnemonic.find('.'))),
      operands(std::move(operands)), mnemonic(mnemonic) {
  for (size_t dot = opcode.size(); dot < mnemonic.size();) {
    size_t next = mnemonic.find('.', dot + 1);
    modifiers.push_back(mnemonic.substr(dot + 1, next - dot - 1));
    dot = next;
  }
}

bool Statement::take(std::string_view modifier) {
  auto found = std::find(modifiers.begin(), modifiers.end(), modifier);
  if (found == modifiers.end())
    return false;
  modifiers.erase(found);
  return true;
}

std::optional<Type> Statement::peekType() const {
  auto found = std::find_if(modifiers.begin(), modifiers.end(), Type::parse);
  return found == modifiers.end() ? std::nullopt : Type::parse(*found);
}

Type Statement::takeType() {
  std::optional<Type> type = peekType();
  if (!type)
    refuse(quote(mnemonic) + " lacks a known type");
  modifiers.erase(
      std::find_if(modifiers.begin(), modifiers.end(), Type::parse));
  return *type;
}

void Statement::expectOperands(size_t count) const {
  if (operands.size() != count)
    refuse(quote(mnemonic) + " has " + std::to_string(operands.size()) +
           " operands in place of " + std::to_string(count));
}

RegisterId Statement::get(size_t index) const {
  if (index >= operands.size() || operands[index].registers.size() != 1 ||
      operands[index].offset)
    refuse("operand " + std::to_string(index) + " of " + quote(mnemonic) +
           " is not a single value");
  return operands[index].registers.front();
}

Action Statement::decode() {
  std::optional<Type> type = peekType();
  for (auto family : {decodeMove, decodeAccess, decodeExchange,
                      decodeComparison, decodeConversion,
                      type && type->isFloat() ? decodeFloatArithmetic
                                              : decodeIntegerArithmetic}) {
    Action action = family(*this);
    if (!action)
      continue;
    if (!modifiers.empty())
      refuse("unknown modifier " + quote(modifiers.front()) + " in " +
             quote(mnemonic));
    return action;
  }
  refuse("unknown instruction " + quote(mnemonic));
}

} // namespace simt::ptx
