//===- Comparisons.cpp - Instructions that set predicates -----------------===//

#include "Formats.h"

namespace simt::ptx {

/// A comparison is the set of outcomes for which it holds.
enum : Word { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

static Word takeOutcomes(Statement &s) {
  static constexpr std::pair<const char *, Word> kOrdered[] = {
      {"lt", kLess},
      {"le", kLess | kEqual},
      {"gt", kGreater},
      {"ge", kGreater | kEqual},
      {"eq", kEqual},
      {"ne", kLess | kGreater},
      {"num", kLess | kEqual | kGreater}};
  for (auto [name, outcomes] : kOrdered) {
    if (s.take(name))
      return outcomes;
    if (s.take(name + std::string("u")))
      return outcomes | kUnordered;
  }
  return s.take("nan") ? Word(kUnordered) : 0;
}

template <typename T>
static Word compare(Word outcomes, T a, T b) {
  // The bit of `outcomes` to look at.
  return outcomes >> Word(a < b ? 0 : a == b ? 1 : a > b ? 2 : 3);
}

Action decodeComparison(Statement &s) {
  Word outcomes = s.opcode == "setp" ? takeOutcomes(s) : 0;
  if (!outcomes)
    return nullptr;
  Type type = s.takeType();
  if (!type.isFloat())
    return s.map<2>([=](Word a, Word b) {
      return compare(outcomes, type.getOrder(a), type.getOrder(b));
    });

  // A packed type sets a predicate for each half.
  s.expectOperands(3);
  const std::vector<RegisterId> &results = s.operands[0].registers;
  if (results.size() != type.count)
    return nullptr;
  return withFormat(type, s.take("ftz"), [&](auto format) -> Action {
    auto compareAt = [&](unsigned half) {
      auto test = [=](Word a, Word b) {
        return compare(outcomes, format.read(a >> half * 16),
                       format.read(b >> half * 16));
      };
      return s.mapTo(results[half], test, std::make_index_sequence<2>());
    };
    if (type.count == 1)
      return compareAt(0);
    return [low = compareAt(0), high = compareAt(1)](Warp &warp, Lanes lanes) {
      low(warp, lanes);
      high(warp, lanes);
    };
  });
}

} // namespace simt::ptx
