//===- Ranks.cpp - Where diverged lanes meet again ------------------------===//
//
// Blocks are put in a weak topological order (Bourdoncle, 1993): each follows
// its predecessors, but for a loop's head, and a loop's blocks are consecutive.
// If the lanes that are furthest behind in it always run first, they catch up
// with the others at the end of each conditional, iteration and loop.
//
//===----------------------------------------------------------------------===//

#include "Program.h"

#include <climits>

namespace simt::ptx {
namespace {

class Ranker {
public:
  explicit Ranker(std::vector<Block> &blocks)
      : blocks(blocks), visits(blocks.size(), kUnvisited) {}

  /// Gives the earliest visit that `block` leads back to, as in Tarjan's search
  /// for strongly connected components.
  unsigned visit(unsigned block) {
    unsigned own = visits[block] = ++numVisits, earliest = kRanked;
    size_t depth = stack.size();
    stack.push_back(block);
    for (unsigned next : blocks[block].successors)
      earliest = std::min(earliest, visits[next] == kUnvisited ? visit(next)
                                                               : visits[next]);
    if (earliest < own)
      return earliest;

    // The rest of the stack is the body of the loop that `block` heads, if any.
    // Without the head, it falls into smaller components.
    for (; stack.size() > depth; stack.pop_back())
      visits[stack.back()] = kUnvisited;
    visits[block] = kRanked;
    blocks[block].repeatRank = --nextRank;
    for (unsigned next : blocks[block].successors)
      if (visits[next] == kUnvisited)
        visit(next);
    blocks[block].rank = --nextRank;
    return kRanked;
  }

private:
  static constexpr unsigned kUnvisited = 0, kRanked = UINT_MAX;

  std::vector<Block> &blocks;
  std::vector<unsigned> visits, stack;
  /// Ranks are given from the last to the first.
  unsigned numVisits = 0, nextRank = UINT_MAX;
};

} // namespace

void rankBlocks(std::vector<Block> &blocks) { Ranker(blocks).visit(0); }

} // namespace simt::ptx
