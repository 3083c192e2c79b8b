//===- Warp.h - Runs PTX, a warp at a time ----------------------*- C++ -*-===//

#ifndef SPARSEGRAD_SIMT_PTX_WARP_H
#define SPARSEGRAD_SIMT_PTX_WARP_H

#include "Counters.h"
#include "Program.h"
#include "Scheduler.h"

#include <array>

namespace simt::ptx {

constexpr Lanes kAllLanes = ~Lanes(0);

struct alignas(64) Register : std::array<Word, kWarpSize> {};

inline bool contains(Lanes lanes, unsigned lane) { return lanes >> lane & 1; }

/// The lanes' calls must not depend on one another.
template <typename F>
void forEachLane(Lanes lanes, F call) {
  if (lanes == kAllLanes) {
#pragma GCC ivdep
    for (size_t lane = 0; lane < kWarpSize; ++lane)
      call(lane);
  } else {
    for (; lanes; lanes &= lanes - 1)
      call(__builtin_ctz(lanes));
  }
}

/// The state of a warp in one function. A grid's warps use it in turn.
struct Warp {
  Warp(const Function &function, Counters *counters);

  Register &operator[](RegisterId id) { return registers[id]; }
  /// Those of `lanes` that pass `guard`.
  Lanes select(Guard guard, Lanes lanes);
  uintptr_t getLocalMemory(unsigned lane) const {
    return uintptr_t(localMemory.data()) + lane * function.localBytes;
  }

  /// Runs the function to its end.
  void run(Lanes lanes);

  const Function &function;
  /// Null if nothing is counted.
  Counters *counters;
  std::vector<Register> registers;
  std::vector<Chunk> localMemory;
  /// Of two lanes that store to one address, the greater `lane ^ storeOrder`
  /// wins.
  unsigned storeOrder = 0;
};

/// Copies each argument to its parameter, runs `callee`, and copies back.
Action makeCall(const Function &callee, std::vector<Parameter> arguments,
                std::vector<Parameter> results);

/// `arguments` has a word for each register of the kernel's parameters.
void runKernel(const Function &kernel, unsigned blocks, unsigned threads,
               const std::vector<Word> &arguments);

} // namespace simt::ptx

#endif // SPARSEGRAD_SIMT_PTX_WARP_H
