//===- RowPlan.h - A matrix pattern divided into tasks ----------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_RUNTIME_CPU_ROWPLAN_H
#define SPARSEGRAD_LIB_RUNTIME_CPU_ROWPLAN_H

#include "CPU/CompressedRows.h"

namespace sgrad::runtime::cpu {

/// A whole row, or one of the parts that a long row is split into.
struct Segment {
  int32_t row;
  int32_t length;
  /// Which partial sum a part gives; -1 for a whole row.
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
struct RowPlan {
  int64_t numRows = 0, numColumns = 0, numEntries = 0, numPartials = 0;
  /// As in `CompressedRows`, but in the order of the segments.
  Array<int32_t> columns;
  /// The pattern's entry at each position, and the inverse. Both are absent if
  /// the plan keeps the pattern's order.
  Array<int32_t> entries, positions;
  Array<Segment> segments;
  /// One more than there are, to mark the end.
  std::vector<Chunk> chunks;
  std::vector<SplitRow> splitRows;
};

/// Memoised.
const RowPlan &getRowPlan(CPUDevice &device, const Pattern &pattern,
                          bool transposed);

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_LIB_RUNTIME_CPU_ROWPLAN_H
