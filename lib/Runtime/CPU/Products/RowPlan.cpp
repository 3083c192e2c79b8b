//===- RowPlan.cpp - A matrix pattern divided into tasks ------------------===//
//
// A pattern is visited in its own order, so that its values are read in place
// and planning costs little. The dense rows of a transpose are split by panels
// of 1,024 columns, and visited a panel at a time. Both the values and the
// operands of a panel then stay in L2.
//
//===----------------------------------------------------------------------===//

#include "RowPlan.h"

#include "CPU/Device/Algorithms.h"

namespace sgrad::runtime::cpu {
namespace {

constexpr int64_t kMaxChunkSegments = 512;
constexpr int32_t kPanelColumns = 1024;
/// A shorter segment does not repay storing and adding its partial sum.
constexpr int64_t kMinPanelEntries = 48;
/// Blocks end at multiples of this, so that threads can share tall ones.
constexpr int64_t kMaxHeight = 48;

int32_t getLength(const CompressedRows &matrix, int64_t row) {
  return matrix.offsets[row + 1] - matrix.offsets[row];
}

/// Where each part of a row but the first starts.
std::vector<int32_t> cutRow(const CompressedRows &matrix, int64_t row,
                            bool byPanel) {
  int64_t begin = matrix.offsets[row], end = matrix.offsets[row + 1];
  auto getPanel = [&](int64_t i) { return matrix.columns[i] / kPanelColumns; };
  std::vector<int32_t> cuts;
  if (byPanel && end - begin >= kMinPanelEntries *
                                    (getPanel(end - 1) - getPanel(begin) + 1)) {
    // With repeated edges, a panel may hold more than a segment does.
    while ((begin = findPartition(
                begin, std::min(end, begin + kMaxSegmentEntries),
                [&](int64_t i) { return getPanel(i) == getPanel(begin); })) <
           end)
      cuts.push_back(int32_t(begin));
    return cuts;
  }
  for (int64_t left = divideCeil(end - begin, kMaxSegmentEntries); left > 1;
       --left)
    cuts.push_back(int32_t(begin += (end - begin) / left));
  return cuts;
}

/// The segments, in the matrix's order.
Array<Segment> cutRows(CPUDevice &device, const CompressedRows &matrix,
                       bool byPanel, RowPlan &plan) {
  int64_t minLength = byPanel ? 2 * kMinPanelEntries : kMaxSegmentEntries + 1;
  std::vector<Segment> parts;
  for (int64_t row : findAll(device, matrix.numRows, [&](int64_t row) {
         return getLength(matrix, row) >= minLength;
       })) {
    std::vector<int32_t> ends = cutRow(matrix, row, byPanel);
    if (ends.empty())
      continue;
    ends.push_back(matrix.offsets[row + 1]);
    auto first = int32_t(parts.size());
    int32_t begin = matrix.offsets[row];
    for (int32_t end : ends) {
      parts.push_back(
          {int32_t(row), begin, int32_t(parts.size()), int16_t(end - begin)});
      begin = end;
    }
    plan.splitRows.push_back({int32_t(row), first, int32_t(parts.size())});
  }
  plan.numPartials = int64_t(parts.size());

  const std::vector<SplitRow> &splits = plan.splitRows;
  auto numSplits = int64_t(splits.size());
  int64_t count = matrix.numRows - numSplits + plan.numPartials;
  checkNumEntries(count);
  auto segments = device.allocateArray<Segment>(count);
  auto fill = [&](int64_t begin, int64_t end) {
    int64_t split = findPartition(
        0, numSplits, [&](int64_t i) { return splits[i].row < begin; });
    Segment *next =
        &segments[begin - split + (split ? splits[split - 1].end : 0)];
    for (auto row = int32_t(begin); row < end; ++row) {
      if (split < numSplits && splits[split].row == row) {
        next = std::copy(parts.begin() + splits[split].begin,
                         parts.begin() + splits[split].end, next);
        ++split;
      } else {
        *next++ = {row, matrix.offsets[row], -1,
                   int16_t(getLength(matrix, row))};
      }
    }
  };
  device.parallelFor(matrix.numRows, 8.0 * matrix.numRows, fill);
  return segments;
}

bool repeatsColumns(const CompressedRows &matrix, int64_t row) {
  const int32_t *columns = &matrix.columns[matrix.offsets[row]];
  int32_t length = getLength(matrix, row);
  return row % kMaxHeight && length == getLength(matrix, row - 1) &&
         std::equal(columns, columns + length, columns - length);
}

/// Judges by a sample of the entries, since most matrices have no blocks.
bool findBlocks(CPUDevice &device, const CompressedRows &matrix,
                int64_t count) {
  constexpr int64_t kSamples = 64;
  // Steps of the golden ratio fall in line with no period of the matrix.
  constexpr double kStep = 0.6180339887;
  int64_t repeats = 0;
  for (int64_t i = 1; count && i <= kSamples; ++i) {
    auto entry = int64_t(i * kStep * double(count)) % count;
    repeats +=
        repeatsColumns(matrix, findPartition(0, matrix.numRows, [&](int64_t r) {
                         return matrix.offsets[r + 1] <= entry;
                       }));
  }
  return 3 * repeats >= kSamples &&
         findFirst(device, matrix.numRows, [&](int64_t row) {
           return getLength(matrix, row) > kMaxSegmentEntries;
         }) < 0;
}

void markBlocks(CPUDevice &device, const CompressedRows &matrix,
                const Array<Segment> &segments) {
  int64_t groups = divideCeil(matrix.numRows, kMaxHeight);
  double cost = double(matrix.columns.size()) / groups;
  device.forEach(groups, cost, [&](int64_t group) {
    int64_t end = std::min(matrix.numRows, (group + 1) * kMaxHeight);
    for (int64_t row = group * kMaxHeight, top = row; row < end; ++row) {
      if (!repeatsColumns(matrix, row))
        top = row;
      ++segments[top].height;
    }
  });
}

/// `getStart(i)` is how many entries come before segment i, or before the end.
template <typename Fn>
std::vector<Chunk> groupSegments(int64_t count, const Fn &getStart) {
  std::vector<Chunk> chunks{{0, 0}};
  for (int64_t first = 0; first < count;) {
    int64_t limit = getStart(first) + kMaxChunkEntries;
    first = findPartition(first + 1, std::min(count, first + kMaxChunkSegments),
                          [&](int64_t i) { return getStart(i + 1) <= limit; });
    chunks.push_back({int32_t(first), int32_t(getStart(first))});
  }
  return chunks;
}

/// Moves the parts of split rows to the end, by panel, with their entries.
void groupByPanel(CPUDevice &device, RowPlan &plan) {
  const Route &old = plan.route;
  int64_t count = old.segments.size();
  auto getPanel = [&](int64_t i) {
    const Segment &segment = old.segments[i];
    return segment.partial < 0
               ? 0
               : 1 + old.columns[segment.position] / kPanelColumns;
  };
  auto sorted = device.allocateArray<Segment>(count);
  sortByCounting(device, count, plan.numColumns / kPanelColumns + 2, getPanel,
                 [&](int32_t begin, int32_t end, int32_t *cursors) {
                   for (int32_t i = begin; i < end; ++i)
                     sorted[cursors[getPanel(i)]++] = old.segments[i];
                 });
  Route route = makeRoute(device, old.columns, sorted);
  auto entries = device.allocateArray<int32_t>(plan.numEntries);
  device.forEach(
      int64_t(route.chunks.size()) - 1, kMaxChunkEntries, [&](int64_t chunk) {
        auto [i, position] = route.chunks[chunk];
        for (; i < route.chunks[chunk + 1].firstSegment; ++i) {
          Segment &segment = sorted[i];
          std::copy_n(&plan.entries[std::exchange(segment.position, position)],
                      segment.length, &entries[position]);
          position += segment.length;
        }
      });
  plan.route = std::move(route);
  plan.entries = entries;
}

RowPlan makePlan(CPUDevice &device, const Pattern &pattern, bool transposed) {
  CompressedRows matrix = compressRows(device, pattern, transposed);
  RowPlan plan;
  plan.numRows = matrix.numRows;
  plan.numColumns = matrix.numColumns;
  plan.numEntries = pattern.getNumEntries();
  plan.entries = matrix.entries;
  plan.hasSortedRows = matrix.hasSortedRows;
  plan.hasBlocks = findBlocks(device, matrix, plan.numEntries);
  bool byPanel = transposed && !plan.hasBlocks;
  Array<Segment> segments = cutRows(device, matrix, byPanel, plan);
  if (plan.hasBlocks)
    markBlocks(device, matrix, segments);
  int64_t count = segments.size();
  plan.route = {segments, matrix.columns, groupSegments(count, [&](int64_t i) {
                  return i < count ? segments[i].position : plan.numEntries;
                })};
  if (byPanel && plan.numPartials)
    groupByPanel(device, plan);
  return plan;
}

} // namespace

Route makeRoute(CPUDevice &device, const Array<int32_t> &columns,
                Array<Segment> segments, const std::vector<int32_t> &firsts) {
  int64_t count = segments.size();
  auto starts = device.allocateArray<int32_t>(count + 1);
  starts[0] = 0;
  for (int64_t i = 0; i < count; ++i)
    starts[i + 1] = starts[i] + segments[i].length;

  Route route{segments, allocateColumns(device, starts[count]), {}};
  device.forEach(count, 8 + starts[count] / (count + 1.0), [&](int64_t i) {
    std::copy_n(&columns[segments[i].position], segments[i].length,
                &route.columns[starts[i]]);
  });
  if (firsts.empty()) {
    route.chunks =
        groupSegments(count, [&](int64_t i) { return int64_t(starts[i]); });
    return route;
  }
  for (int32_t first : firsts)
    route.chunks.push_back({first, starts[first]});
  route.chunks.push_back({int32_t(count), starts[count]});
  return route;
}

const RowPlan &getRowPlan(CPUDevice &device, const Pattern &pattern,
                          bool transposed) {
  return pattern.memoize<RowPlan>(
      {transposed}, [&] { return makePlan(device, pattern, transposed); });
}

} // namespace sgrad::runtime::cpu
