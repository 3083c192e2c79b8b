//===- RowPlan.h - A matrix pattern divided into tasks ----------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_PRODUCTS_ROWPLAN_H
#define SPARSEGRAD_RUNTIME_CPU_PRODUCTS_ROWPLAN_H

#include "CPU/Patterns/CompressedRows.h"

namespace sgrad::runtime::cpu {

/// A whole row, or one of the parts that a long row is split into.
struct Segment {
  int32_t row;
  /// Of its first entry, in the plan's order.
  int32_t position;
  /// Which partial sum a part gives; -1 for a whole row.
  int32_t partial;
  int16_t length;
  /// In a plan with blocks, how many rows from this one on have its columns,
  /// or 0 if it is one of those of an earlier row.
  int8_t height = 0;
  /// Whether it goes on with the sums that an earlier segment stored.
  bool resumes = false;
};

/// A task: consecutive segments, and where their columns start.
struct Chunk {
  int32_t firstSegment, firstColumn;
};

/// A row that is the sum of the partial sums [begin, end).
struct SplitRow {
  int32_t row, begin, end;
};

constexpr int64_t kMaxChunkEntries = 2048;
constexpr int64_t kMaxSegmentEntries = kMaxChunkEntries / 2;

/// An order in which to visit a plan's entries.
struct Route {
  Array<Segment> segments;
  /// As in `CompressedRows`, but in the order of the segments.
  Array<int32_t> columns;
  /// One more than there are, to mark the end.
  std::vector<Chunk> chunks;
};

/// Cuts a matrix into tasks of similar cost. It depends on the pattern alone,
/// and with it the order of every sum. Its own route visits the positions in
/// order, at most `kMaxChunkEntries` to a chunk.
struct RowPlan {
  int64_t numRows = 0, numColumns = 0, numEntries = 0, numPartials = 0;
  Route route;
  /// The pattern's entry at each position. Absent unless transposed.
  Array<int32_t> entries;
  std::vector<SplitRow> splitRows;
  /// Whether most rows have the columns of a neighbour, and none is split.
  bool hasBlocks = false;
  bool hasSortedRows = true;

  /// Holds what is derived from the plan.
  Ref<Memoizing> memo = makeRef<Memoizing>();
};

/// Memoised.
const RowPlan &getRowPlan(CPUDevice &device, const Pattern &pattern,
                          bool transposed);

/// The route through `segments`, whose positions are in `columns`. Its chunks
/// have at most `kMaxChunkEntries` entries, unless `firsts` lists their first
/// segments.
Route makeRoute(CPUDevice &device, const Array<int32_t> &columns,
                Array<Segment> segments,
                const std::vector<int32_t> &firsts = {});

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_PRODUCTS_ROWPLAN_H
