//===- Scheduler.h - Runs a grid of threads on fibers -----------*- C++ -*-===//
//
// One block runs at a time. A thread runs until it waits or ends, and a warp
// runs as far ahead of the others as it may, so code that lacks a barrier reads
// poison. Blocks, warps and lanes start in an order drawn from SGRAD_SIMT_SEED.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_SIMT_SCHEDULER_H
#define SPARSEGRAD_SIMT_SCHEDULER_H

#include <cstddef>
#include <cstdint>
#include <functional>

namespace simt {

constexpr unsigned kWarpSize = 32;
constexpr size_t kMaxSharedBytes = size_t(48) << 10;
/// Fills fresh memory: a NaN as a float, and far out of range as an index.
constexpr uint32_t kPoison = 0x7FFBADBA;

/// Grids and blocks have one dimension.
struct Extent {
  Extent(unsigned x = 1) : x(x) {}
  unsigned x;
};

extern Extent threadIdx, blockIdx, blockDim, gridDim;
/// The PTX that is running, up to the end of its line, or null.
extern const char *currentInstruction;

/// Reports what a GPU would leave undefined, and ends the process.
[[noreturn]] void fault(const char *message);

void poison(void *data, size_t bytes);
bool isPoisoned(const void *data, size_t bytes);

void runGrid(unsigned blocks, unsigned threads, size_t sharedBytes,
             const std::function<void()> &thread);

/// For code that runs a warp's lanes itself, and has no barrier. `threadIdx` is
/// that of the first lane, and `warp` gets a lane that was drawn to go first.
void runWarps(unsigned blocks, unsigned threads,
              const std::function<void(unsigned)> &warp);

/// Waits for every thread of the block that has not ended.
void meetBlock();
/// Waits for the lanes in `mask`, and gives the value of `lane` within this
/// thread's section of `width` lanes.
uint64_t shuffle(uint32_t mask, uint64_t value, int lane, int width);

} // namespace simt

#endif // SPARSEGRAD_SIMT_SCHEDULER_H
