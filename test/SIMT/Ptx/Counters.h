//===- Counters.h - What a launch of PTX costs ------------------*- C++ -*-===//

#ifndef SPARSEGRAD_SIMT_PTX_COUNTERS_H
#define SPARSEGRAD_SIMT_PTX_COUNTERS_H

#include "Program.h"

namespace simt::ptx {

/// Accesses to global memory, each by one instruction of a warp.
struct Traffic {
  /// `addresses` has one for each lane, of `width` bytes.
  void add(const Word *addresses, Lanes lanes, unsigned width);

  /// What several lanes share in one access counts once. A sector has 32 bytes.
  int64_t accesses = 0, bytes = 0, sectors = 0;
  /// The bytes of those accesses that move 256 or more, of the possible 512.
  int64_t wideBytes = 0;
};

struct Counters {
  void addInstructions(unsigned count, Lanes lanes) {
    instructions += count;
    laneInstructions += count * __builtin_popcount(lanes);
  }

  int64_t warps = 0;
  /// For a warp, and for each of its active lanes. Moves and the reading of
  /// parameters do not count, since machine code has few of them left.
  int64_t instructions = 0, laneInstructions = 0;
  Traffic loads, stores;
};

/// Whether SGRAD_SIMT_COUNTS names a file.
bool isCounting();
/// Adds a row to that file.
void report(const std::string &kernel, const Counters &counters);

} // namespace simt::ptx

#endif // SPARSEGRAD_SIMT_PTX_COUNTERS_H
