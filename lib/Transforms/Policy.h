//===- Policy.h - The optimiser's thresholds and costs ----------*- C++ -*-===//
//
// Every number by which a pass chooses between two correct programs stands
// here, with its reason. A limit on what compiles at all stays with its
// message.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_TRANSFORMS_POLICY_H
#define SPARSEGRAD_TRANSFORMS_POLICY_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace sgrad::policy {

//===-- Cost --------------------------------------------------------------===//

/// A function such as `exp` takes about as long as this many additions.
constexpr int64_t kFunctionCost = 16;
/// Assumed for the loop over a node's edges, whose length is not known.
constexpr int64_t kTypicalDegree = 16;

/// Assumed for any other dynamic size but a number of rows.
constexpr int64_t kTypicalWidth = 64;
/// A byte that does not come from a near cache takes about as long as this many
/// additions.
constexpr int64_t kByteCost = 2;
/// A matrix product does this many multiplications in the time of one addition.
constexpr int64_t kProductsPerAddition = 2;

/// The arithmetic in one iteration of `op`.
inline int64_t estimateArithmetic(mlir::linalg::LinalgOp op) {
  int64_t cost = -1; // The terminator is free.
  op.getBlock()->walk([&](mlir::Operation *nested) {
    cost += mlir::isa<mlir::math::MathDialect>(nested->getDialect())
                ? kFunctionCost
                : 1;
  });
  return cost;
}

/// The same with loads, stores and the loop. The runtime chooses a kernel's
/// number of threads by it.
inline int64_t estimateCost(mlir::linalg::LinalgOp op) {
  return estimateArithmetic(op) + op->getNumOperands() + 1;
}

//===-- Elementwise ops and updates ---------------------------------------===//

/// Each fusion copies both bodies, so a bound keeps the pass linear.
constexpr size_t kMaxFusedBodyOps = 160;
/// With more operands, a loop runs out of registers and prefetch streams.
constexpr size_t kMaxFusedOperands = 24;
/// A tensor whose elements cost no more than this is computed again in the
/// backward pass. That is a few times the cost of storing and loading it, and
/// covers a GELU after a norm, or attention with heads of width 32.
constexpr int64_t kMaxRecomputedArithmetic = 3 * kFunctionCost;
/// A chain of this many updates repays working in place, wherever it starts.
constexpr int kLongUpdateChain = 32;
/// The rows of an update are followed through this many ops, which bounds the
/// recursion that builds them.
constexpr unsigned kMaxUpdateDepth = 64;

//===-- Edge programs -----------------------------------------------------===//

/// A product moves to the nodes across this many ops. That is enough for any
/// layer, and bounds the recursion that moves it.
constexpr int kMaxStepsToNodes = 64;
/// How many ops one kernel may evaluate again. Each use repeats them, so
/// without a bound a long chain would cost time quadratic in its length.
constexpr size_t kMaxRecomputedOps = 64;
/// A product this narrow is cheaper to store than to compute again.
constexpr int64_t kMaxStoredWidth = 8;
/// Each reduction in a pass over the edges needs registers, or a row in the
/// first-level cache.
constexpr size_t kMaxReductionsInPass = 6;
/// An op may join one of the last few batches. Trying all would be quadratic.
constexpr size_t kMaxTriedBatches = 4;

/// Each chunk has a row, so chunks grow where they would outnumber both the
/// nodes and this.
constexpr int64_t kFewChunks = 1 << 13;

/// Rows that could be computed again are stored only while all such rows of a
/// function take at most this fraction of the memory limit.
constexpr int64_t kOptionalMemoryDivisor = 4;

/// The weights of a tile's products, and their gradients, must stay in cache,
/// and all its inputs are in memory at once.
constexpr size_t kMaxTileProducts = 12, kMaxTileOps = 256;
/// A dense layer with more weights, or with wider rows, is bound by its
/// arithmetic and gains nothing from tiles.
constexpr int64_t kMaxTileWeights = 1 << 16, kMaxTileWidth = 2048;
/// With no row this wide, a tile has too little work to repay its calls.
constexpr int64_t kMinTileWidth = 32;
/// A tile's rows are a multiple of this, which the products' own blocks divide.
constexpr int64_t kTileStep = 48;
/// A few tensors of this many bytes fit a core's second-level cache.
constexpr int64_t kTileBytes = 96 << 10;
/// Longer tiles save next to nothing on calls and on adding up weight
/// gradients.
constexpr int64_t kMaxTileRows = 240;
/// Tiles are shortened until there are this many to share among threads.
constexpr int64_t kMinTiles = 8;

//===-- Reductions --------------------------------------------------------===//

/// A reduction this short is unrolled, and is accurate in its own precision.
constexpr int64_t kShortReduction = 32;
/// With a partial sum in each lane of a vector, so is one of this length.
constexpr int64_t kShortDot = 1024;
/// These bound a kernel of fused rows, and keep the search for it linear.
constexpr size_t kMaxFusedNests = 16, kMaxFusionDistance = 400;

namespace cpu {

/// A task adds at most two chunks of a node's edges, which f32 sums accurately.
constexpr int64_t kMinChunkEdges = 128;

/// A long reduction is cut into chunks. This many keep all threads busy.
constexpr int64_t kReductionTasks = 64;
/// Fewer terms do not repay a task.
constexpr int64_t kMinTermsPerTask = 8192;
/// A column sum takes this many columns at a time, whose totals stay in the
/// first-level cache.
constexpr int64_t kStripColumns = 1024;

/// The f32 lanes of an AVX2 vector and of an AVX-512 one.
constexpr int64_t kNarrowLanes = 8, kWideLanes = 16;
/// A row of this many wide vectors is held in registers.
constexpr int64_t kMaxVectorsInRow = 8;
/// A shorter loop is better unrolled than vectorised.
constexpr int64_t kMinVectorLoop = 4;
/// A loop this short becomes one vector, however many registers that takes.
constexpr int64_t kMaxOneVectorLoop = 32;
/// Shorter rows run as one loop. That loop gathers what is broadcast, but a
/// row's last elements would each cost a whole call of a vector function.
constexpr int64_t kShortRow = 64;

/// How many iterations ahead a gathered row is prefetched. A row within one
/// cache line makes for short iterations.
constexpr int64_t kPrefetchDistance = 8, kShortRowPrefetchDistance = 32;
/// The hardware follows a longer row by itself.
constexpr int64_t kMaxPrefetchedLines = 4;
/// A table that stays in the second-level cache is near enough, and prefetches
/// would only take slots from the loads.
constexpr int64_t kMaxUnfetchedBytes = 256 << 10;

/// The elements in a block of fused rows. Several fit in a first-level cache.
constexpr int64_t kRowBlockElements = 1024;
/// Left apart, the elementwise ops on fewer rows can use every thread.
constexpr int64_t kMinFusedRows = 64;

} // namespace cpu

namespace gpu {

constexpr int64_t kWarpSize = 32;

/// The most that a thread can load or store at once.
constexpr int64_t kPackBytes = 16;
/// A heavier body is not bound by memory, and a pack would compile it several
/// times.
constexpr int64_t kMaxPackedArithmetic = 16 * kFunctionCost;
/// A loop is unrolled this often, so that its loads overlap.
constexpr int kLoadsInFlight = 4;
/// A long body has loads enough, and its copies would run out of registers.
constexpr size_t kMaxUnrolledOps = 64;

/// A long reduction is cut into chunks. This many threads fill the device.
constexpr int64_t kReductionTasks = 1 << 18;
/// Fewer terms do not repay a chunk.
constexpr int64_t kMinTermsPerTask = 16;
/// With fewer loads, a lane would spend its time on indices and shuffles.
constexpr int64_t kMinPacksPerLane = 2;
/// A second launch takes about as long as this many terms in one thread.
constexpr int64_t kMaxTermsAtOnce = 128;
/// A longer row is worth more than one warp.
constexpr int64_t kMaxFusedRow = kMaxTermsAtOnce * kWarpSize;
/// One warp adds up an output's chunks. Where a chunk does not fill a warp,
/// more of them are worth its time.
constexpr int64_t kMaxChunks = 64 * kWarpSize,
                  kMaxNarrowChunks = 8 * kMaxChunks;

/// A launch lasts as long as its longest task, so a hub's chunks are shorter
/// than on a CPU.
constexpr int64_t kMinChunkEdges = 64;

/// A block of edges adds to totals that have a row for each node, so it must
/// have a few edges for each node.
constexpr int64_t kBlockEdgesPerNode = 4;
/// Fewer edges would not repay the launches that a block makes.
constexpr int64_t kMinBlockEdges = 2048;
/// A block is longer where the memory limit has this many bytes for each edge.
constexpr int64_t kLimitBytesPerBlockEdge = 1 << 16;
/// The blocks' totals are added one after another, in their own precision.
constexpr int64_t kMaxEdgeBlocks = 256;

/// These bound a merged kernel's parameters, and the time to find its members.
constexpr size_t kMaxMergedKernels = 32, kMaxPendingLaunches = 32;

} // namespace gpu

} // namespace sgrad::policy

#endif // SPARSEGRAD_TRANSFORMS_POLICY_H
