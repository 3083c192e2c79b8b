//===- Warp.cpp - Runs PTX, a warp at a time ------------------------------===//
//
// Lanes that a branch parts go on as separate paths, which merge when they
// reach the same block. Ranks.cpp says which path runs first.
//
//===----------------------------------------------------------------------===//

#include "Warp.h"

#include <algorithm>
#include <numeric>

namespace simt::ptx {
namespace {

/// The lanes of a warp that have not ended, by the block that they run next.
class Paths {
public:
  Paths(Warp &warp, Lanes lanes) : warp(warp), blocks(warp.function.blocks) {
    paths[size++] = {&blocks.front(), lanes, 0};
  }

  bool empty() const { return size == 0; }

  /// Removes the first lanes that need not wait for others.
  std::pair<const Block *, Lanes> takeNext() {
    for (unsigned i = size; i-- > 0;) {
      const Block *block = paths[i].block;
      if (Lanes ready = findReady(paths[i])) {
        paths[i].lanes &= ~ready;
        if (!paths[i].lanes)
          erase(i);
        return {block, ready};
      }
    }
    currentInstruction = paths[size - 1].block->instructions.front().text;
    fault("deadlock: a member mask names a lane that never joins it");
  }

  /// Sends `lanes` on from the end of `block`.
  void leave(const Block &block, Lanes lanes) {
    if (block.guard) {
      Lanes taken = warp.select(*block.guard, lanes);
      add(block, 0, taken);
      add(block, 1, lanes & ~taken);
    } else if (block.selector) {
      for (unsigned lane = 0; lane < kWarpSize; ++lane)
        add(block, uint32_t(warp[*block.selector][lane]), lanes & 1U << lane);
    } else if (!block.successors.empty()) {
      add(block, 0, lanes);
    }
  }

private:
  struct Path {
    const Block *block;
    Lanes lanes;
    unsigned rank;
  };

  Lanes findReady(const Path &path) {
    if (!path.block->members)
      return path.lanes;
    const Register &members = warp[*path.block->members];
    Lanes ready = 0;
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      ready |= Lanes(!(Lanes(members[lane]) & ~path.lanes)) << lane;
    return ready & path.lanes;
  }

  void add(const Block &from, unsigned successor, Lanes lanes) {
    if (!lanes)
      return;
    if (successor >= from.successors.size())
      fault("a branch's index is past its targets");
    const Block &to = blocks[from.successors[successor]];
    Path path = {&to, lanes, to.rank > from.rank ? to.rank : to.repeatRank};
    for (unsigned i = 0; i < size; ++i)
      if (paths[i].block == &to) {
        path.lanes |= paths[i].lanes;
        erase(i);
        break;
      }
    unsigned place = size++;
    for (; place > 0 && paths[place - 1].rank < path.rank; --place)
      paths[place] = paths[place - 1];
    paths[place] = path;
  }

  void erase(unsigned index) {
    for (--size; index < size; ++index)
      paths[index] = paths[index + 1];
  }

  Warp &warp;
  const std::vector<Block> &blocks;
  /// By falling rank.
  std::array<Path, kWarpSize> paths;
  unsigned size = 0;
};

void copyParameters(Warp &source, const std::vector<Parameter> &from,
                    Warp &target, const std::vector<Parameter> &to,
                    Lanes lanes) {
  for (size_t i = 0; i < from.size(); ++i)
    for (size_t k = 0; k < from[i].countRegisters(); ++k)
      forEachLane(lanes, [&](size_t lane) {
        target[to[i].first + k][lane] = source[from[i].first + k][lane];
      });
}

} // namespace

Warp::Warp(const Function &function, Counters *counters)
    : function(function), counters(counters), registers(function.numRegisters),
      localMemory(kWarpSize * function.localBytes / sizeof(Chunk)) {
  poison(registers.data(), registers.size() * sizeof(Register));
  poison(localMemory.data(), localMemory.size() * sizeof(Chunk));
  for (auto [value, id] : function.constants)
    registers[id].fill(value);
  for (auto [id, offset] : function.locals)
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      registers[id][lane] = getLocalMemory(lane) + offset;
}

Lanes Warp::select(Guard guard, Lanes lanes) {
  const Register &predicate = registers[guard.predicate];
  Word holds = 0;
  for (Word lane = 0; lane < kWarpSize; ++lane)
    holds |= (predicate[lane] & 1) << lane;
  return lanes & (guard.negated ? ~holds : holds);
}

void Warp::run(Lanes lanes) {
  for (Paths paths(*this, lanes); !paths.empty();) {
    auto [block, active] = paths.takeNext();
    if (counters)
      counters->addInstructions(block->cost, active);
    for (const Instruction &instruction : block->instructions) {
      currentInstruction = instruction.text;
      if (Lanes on =
              instruction.guard ? select(*instruction.guard, active) : active)
        instruction.run(*this, on);
    }
    paths.leave(*block, active);
  }
}

Action makeCall(const Function &callee, std::vector<Parameter> arguments,
                std::vector<Parameter> results) {
  return [&callee, arguments = std::move(arguments),
          results = std::move(results)](Warp &caller, Lanes lanes) {
    Warp warp(callee, caller.counters);
    std::copy_n(caller.registers.begin(), kNumFixedRegisters,
                warp.registers.begin());
    copyParameters(caller, arguments, warp, callee.parameters, lanes);
    warp.run(lanes);
    copyParameters(warp, callee.results, caller, results, lanes);
  };
}

void runKernel(const Function &kernel, unsigned blocks, unsigned threads,
               const std::vector<Word> &arguments) {
  Counters counters;
  Warp warp(kernel, isCounting() ? &counters : nullptr);
  auto argument = arguments.begin();
  for (const Parameter &parameter : kernel.parameters)
    for (size_t k = 0; k < parameter.countRegisters(); ++k)
      warp[parameter.first + k].fill(*argument++);
  std::iota(warp[kLaneId].begin(), warp[kLaneId].end(), 0);
  warp[kBlockSize].fill(threads);
  warp[kGridSize].fill(blocks);

  runWarps(blocks, threads, [&](unsigned firstLane) {
    warp[kBlockId].fill(blockIdx.x);
    std::iota(warp[kThreadId].begin(), warp[kThreadId].end(), threadIdx.x);
    warp.storeOrder = firstLane;
    ++counters.warps;
    warp.run(kAllLanes >>
             (kWarpSize - std::min(kWarpSize, threads - threadIdx.x)));
  });
  currentInstruction = nullptr;
  if (warp.counters)
    report(kernel.name, counters);
}

} // namespace simt::ptx
