//===- Moves.cpp - Instructions that copy among registers -----------------===//

#include "Statement.h"

namespace simt::ptx {

static Action pack(RegisterId whole, const std::vector<RegisterId> &parts,
                   unsigned width) {
  return [=](Warp &warp, Lanes lanes) {
    forEachLane(lanes, [&](size_t lane) {
      Word word = 0;
      for (size_t i = 0; i < parts.size(); ++i)
        word |= (warp[parts[i]][lane] & getLowBits(width)) << i * width;
      warp[whole][lane] = word;
    });
  };
}

static Action unpack(RegisterId whole, const std::vector<RegisterId> &parts,
                     unsigned width) {
  return [=](Warp &warp, Lanes lanes) {
    Register words = warp[whole];
    for (size_t i = 0; i < parts.size(); ++i) {
      Register &part = warp[parts[i]];
      unsigned shift = i * width;
      forEachLane(lanes,
                  [&](size_t lane) { part[lane] = words[lane] >> shift; });
    }
  };
}

Action decodeMove(Statement &s) {
  if (s.opcode == "selp") {
    s.takeType();
    return s.map<3>([](Word a, Word b, Word c) { return c & 1 ? a : b; });
  }
  if (s.opcode == "cvta") {
    // All spaces have the host's addresses.
    s.take("to");
    if (!s.take("global") && !s.take("local") && !s.take("const"))
      return nullptr;
  } else if (s.opcode != "mov") {
    return nullptr;
  }
  s.cost = 0;
  unsigned bits = s.takeType().bits;
  s.expectOperands(2);
  if (const auto &parts = s.operands[1].registers; parts.size() > 1)
    return pack(s.get(0), parts, bits / parts.size());
  if (const auto &parts = s.operands[0].registers; parts.size() > 1)
    return unpack(s.get(1), parts, bits / parts.size());
  return s.map<1>([](Word a) { return a; });
}

} // namespace simt::ptx
