//===- RowPlan.cpp - A matrix pattern divided into tasks ------------------===//
//
// A pattern is visited in its own order, so that its values are read in place.
// A transpose has to move its values anyway, and so takes a better order. Rows
// of equal length come together, which makes loop exits predictable. Dense rows
// come last, split by panels of 1,024 columns, so that a panel's operands stay
// in L2.
//
//===----------------------------------------------------------------------===//

#include "CPU/RowPlan.h"

#include "CPU/Algorithms.h"

namespace sgrad::runtime::cpu {
namespace {

constexpr int64_t kMaxSegmentEntries = kMaxChunkEntries / 2;
constexpr int64_t kMaxChunkSegments = 512;
constexpr int32_t kPanelColumns = 1024;
/// A shorter segment does not repay storing and adding its partial sum.
constexpr int64_t kMinPanelEntries = 48;
/// Rows move only within this many, so that results are written near each
/// other.
constexpr int64_t kSortedRows = 256;

/// Calls `fn(begin, end)` with the positions of each segment of `row`.
template <typename Fn>
void cutRow(const CompressedRows &matrix, int64_t row, bool byPanel,
            const Fn &fn) {
  int64_t begin = matrix.offsets[row], end = matrix.offsets[row + 1];
  auto getPanel = [&](int64_t i) { return matrix.columns[i] / kPanelColumns; };
  if (byPanel && end - begin >= 2 * kMinPanelEntries &&
      end - begin >=
          kMinPanelEntries * (getPanel(end - 1) - getPanel(begin) + 1)) {
    static_assert(kPanelColumns <= kMaxSegmentEntries);
    for (int64_t next; begin < end; begin = next) {
      next = findPartition(begin, end, [&](int64_t i) {
        return getPanel(i) == getPanel(begin);
      });
      fn(begin, next);
    }
    return;
  }
  for (int64_t left = divideCeil(end - begin, kMaxSegmentEntries); left > 1;
       --left) {
    int64_t next = begin + (end - begin) / left;
    fn(std::exchange(begin, next), next);
  }
  fn(begin, end);
}

/// Fills in the segments in the matrix's order, and returns where each starts.
Array<int32_t> cutRows(CPUDevice &device, const CompressedRows &matrix,
                       bool byPanel, RowPlan &plan) {
  int64_t count = 0;
  for (int64_t row = 0; row < matrix.numRows; ++row)
    cutRow(matrix, row, byPanel, [&](int64_t, int64_t) { ++count; });
  checkNumEntries(count);
  plan.segments = device.allocateArray<Segment>(count);
  auto starts = device.allocateArray<int32_t>(count);

  int32_t next = 0, partial = 0;
  for (int32_t row = 0; row < matrix.numRows; ++row) {
    int32_t first = partial;
    int32_t length = matrix.offsets[row + 1] - matrix.offsets[row];
    cutRow(matrix, row, byPanel, [&](int32_t begin, int32_t end) {
      starts[next] = begin;
      plan.segments[next++] = {row, end - begin,
                               end - begin < length ? partial++ : -1};
    });
    if (partial > first)
      plan.splitRows.push_back({row, first, partial});
  }
  plan.numPartials = partial;
  return starts;
}

void reorder(CPUDevice &device, const CompressedRows &matrix,
             const Array<int32_t> &starts, RowPlan &plan) {
  Array<Segment> segments = plan.segments;
  int64_t count = segments.size();
  int64_t firstSplit =
      divideCeil(matrix.numRows, kSortedRows) * (kMaxSegmentEntries + 1);
  auto keys = tabulate<uint64_t>(device, count, [&](int64_t i) {
    if (segments[i].partial >= 0)
      return firstSplit + matrix.columns[starts[i]] / kPanelColumns;
    return segments[i].row / kSortedRows * (kMaxSegmentEntries + 1) +
           segments[i].length;
  });
  auto order = tabulate<int32_t>(device, count, [](int64_t i) { return i; });
  sortByKey(device, keys, order,
            countBits(firstSplit + matrix.numColumns / kPanelColumns + 1));
  plan.segments = tabulate<Segment>(
      device, count, [&](int64_t i) { return segments[order[i]]; });

  plan.columns = device.allocateArray<int32_t>(matrix.columns.size());
  plan.entries = device.allocateArray<int32_t>(plan.numEntries);
  plan.positions = device.allocateArray<int32_t>(plan.numEntries);
  int64_t position = 0;
  for (int32_t i : order) {
    for (int32_t j = starts[i]; j < starts[i] + segments[i].length; ++j) {
      plan.columns[position] = matrix.columns[j];
      plan.entries[position++] = matrix.entries[j];
    }
  }
  std::fill_n(&plan.columns[position], kColumnPadding, 0);
  device.forEach(plan.numEntries, 4,
                 [&](int64_t i) { plan.positions[plan.entries[i]] = i; });
}

std::vector<Chunk> groupSegments(const Array<Segment> &segments) {
  Chunk next{0, 0};
  std::vector<Chunk> chunks{next};
  for (Segment segment : segments) {
    if (next.firstPosition - chunks.back().firstPosition + segment.length >
            kMaxChunkEntries ||
        next.firstSegment - chunks.back().firstSegment == kMaxChunkSegments)
      chunks.push_back(next);
    ++next.firstSegment;
    next.firstPosition += segment.length;
  }
  chunks.push_back(next);
  return chunks;
}

} // namespace

const RowPlan &getRowPlan(CPUDevice &device, const Pattern &pattern,
                          bool transposed) {
  return pattern.memoize<RowPlan>({transposed}, [&] {
    CompressedRows matrix = compressRows(device, pattern, transposed);
    RowPlan plan;
    plan.numRows = matrix.numRows;
    plan.numColumns = matrix.numColumns;
    plan.numEntries = pattern.getNumEntries();
    plan.columns = matrix.columns;
    Array<int32_t> starts =
        cutRows(device, matrix, /*byPanel=*/transposed, plan);
    if (transposed)
      reorder(device, matrix, starts, plan);
    plan.chunks = groupSegments(plan.segments);
    return plan;
  });
}

} // namespace sgrad::runtime::cpu
