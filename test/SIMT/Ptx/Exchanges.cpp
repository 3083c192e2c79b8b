//===- Exchanges.cpp - Instructions that lanes run together ---------------===//
//
// All lanes of a member mask must reach the same instruction with that mask.
// This is stricter than a GPU, which excuses lanes that have ended.
//
//===----------------------------------------------------------------------===//

#include "Statement.h"

namespace simt::ptx {
namespace {

void checkMembers(const Register &members, Lanes lanes) {
  // Each round checks the group of the lowest lane that is left.
  while (lanes) {
    unsigned first = __builtin_ctz(lanes);
    Lanes group = members[first], agreeing = 0;
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      agreeing |= Lanes(Lanes(members[lane]) == group) << lane;
    if (agreeing & lanes & ~group)
      fault("a member mask leaves out the calling lane");
    if (group & ~(agreeing & lanes))
      fault("a member mask names a lane that does not join with the same mask");
    lanes &= ~group;
  }
}

enum class Direction { Up, Down, Butterfly, Index };

/// The lane to read, or nothing if that is past the clamp. `control` holds the
/// clamp, and the bits of a lane's number that name its segment.
std::optional<int> findSource(Direction direction, int lane, int distance,
                              Word control) {
  int segment = control >> 8 & 31, first = lane & segment;
  int bound = first | (control & 31 & ~segment);
  int source = direction == Direction::Up     ? lane - distance
               : direction == Direction::Down ? lane + distance
               : direction == Direction::Butterfly
                   ? lane ^ distance
                   : first | (distance & ~segment);
  if (direction == Direction::Up ? source < bound : source > bound)
    return std::nullopt;
  return source;
}

Action decodeShuffle(Statement &s) {
  Direction direction = Direction::Index;
  if (s.take("up"))
    direction = Direction::Up;
  else if (s.take("down"))
    direction = Direction::Down;
  else if (s.take("bfly"))
    direction = Direction::Butterfly;
  else if (!s.take("idx"))
    return nullptr;
  if (!s.take("b32"))
    return nullptr;
  s.expectOperands(5);
  const std::vector<RegisterId> &results = s.operands[0].registers;
  return [direction, result = results[0],
          isInRange = results.size() > 1 ? results[1] : kSink, value = s.get(1),
          distance = s.get(2), control = s.get(3),
          members = s.get(4)](Warp &warp, Lanes lanes) {
    checkMembers(warp[members], lanes);
    Register values = warp[value];
    forEachLane(lanes, [&](int lane) {
      std::optional<int> source = findSource(
          direction, lane, warp[distance][lane] & 31, warp[control][lane]);
      if (source && !contains(warp[members][lane], *source))
        fault("a shuffle reads a lane that its mask leaves out");
      warp[result][lane] = values[source.value_or(lane)];
      warp[isInRange][lane] = source.has_value();
    });
  };
}

Action decodeVote(Statement &s) {
  Word (*decide)(Lanes ayes, Lanes voters) = nullptr;
  if (s.take("ballot"))
    decide = [](Lanes ayes, Lanes) -> Word { return ayes; };
  else if (s.take("any"))
    decide = [](Lanes ayes, Lanes) -> Word { return ayes != 0; };
  else if (s.take("all"))
    decide = [](Lanes ayes, Lanes voters) -> Word { return ayes == voters; };
  else if (s.take("uni"))
    decide = [](Lanes ayes, Lanes voters) -> Word {
      return ayes == 0 || ayes == voters;
    };
  else
    return nullptr;
  s.takeType();
  s.expectOperands(3);
  return [decide, result = s.get(0), vote = s.get(1),
          members = s.get(2)](Warp &warp, Lanes lanes) {
    checkMembers(warp[members], lanes);
    Lanes ayes = warp.select({vote, /*negated=*/false}, lanes);
    forEachLane(lanes, [&](size_t lane) {
      Lanes voters = warp[members][lane];
      warp[result][lane] = decide(ayes & voters, voters);
    });
  };
}

} // namespace

Action decodeExchange(Statement &s) {
  if (s.opcode == "activemask" && s.take("b32")) {
    s.expectOperands(1);
    return [result = s.get(0)](Warp &warp, Lanes lanes) {
      forEachLane(lanes, [&](size_t lane) { warp[result][lane] = lanes; });
    };
  }
  bool isBarrier = s.opcode == "bar" && s.take("warp");
  if (!(isBarrier || s.opcode == "shfl" || s.opcode == "vote") ||
      !s.take("sync"))
    return nullptr;
  s.members = s.get(s.operands.size() - 1);
  if (isBarrier)
    return [members = *s.members](Warp &warp, Lanes lanes) {
      checkMembers(warp[members], lanes);
    };
  return s.opcode == "shfl" ? decodeShuffle(s) : decodeVote(s);
}

} // namespace simt::ptx
