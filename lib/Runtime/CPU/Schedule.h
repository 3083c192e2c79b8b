//===- Schedule.h - The order in which products visit rows ------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_RUNTIME_CPU_SCHEDULE_H
#define SPARSEGRAD_LIB_RUNTIME_CPU_SCHEDULE_H

#include "CPU/CompressedRows.h"

namespace sgrad::runtime::cpu {

/// A row, or a piece of a long one.
struct Segment {
  int32_t row;
  int32_t length;
  /// Which partial sum a piece gives; -1 for a whole row.
  int32_t partial;
};

/// A task: consecutive segments with at most `kMaxChunkEntries` entries.
struct Chunk {
  int32_t firstSegment, firstPosition;
};

/// A row that is the sum of the partial sums [begin, end).
struct SplitRow {
  int32_t row, begin, end;
};

constexpr int64_t kMaxChunkEntries = 2048;

/// Cuts a matrix into tasks of similar cost. It depends on the pattern alone,
/// and with it the order of every sum.
struct Schedule {
  int64_t numRows = 0, numColumns = 0, numEntries = 0, numPartials = 0;
  /// As in `CompressedRows`, but in the order of the segments.
  Array<int32_t> columns;
  /// The pattern's entry at each position, and the inverse. Both are absent if
  /// the schedule keeps the pattern's order.
  Array<int32_t> entries, positions;
  Array<Segment> segments;
  /// One more than there are, to mark the end.
  std::vector<Chunk> chunks;
  std::vector<SplitRow> splitRows;
};

/// Memoised.
const Schedule &getSchedule(CPUDevice &device, const Pattern &pattern,
                            bool transposed);

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_LIB_RUNTIME_CPU_SCHEDULE_H
