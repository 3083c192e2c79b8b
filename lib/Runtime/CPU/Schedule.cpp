//===- Schedule.cpp - The order in which products visit rows --------------===//

#include "CPU/Schedule.h"

#include "CPU/Algorithms.h"

namespace sgrad::runtime::cpu {
namespace {

constexpr int64_t kMaxSegmentEntries = kMaxChunkEntries / 2;
constexpr int64_t kMaxChunkSegments = 512;

int64_t countPieces(int64_t length) {
  return std::max<int64_t>(1, divideCeil(length, kMaxSegmentEntries));
}

Schedule buildSchedule(CPUDevice &device, const CompressedRows &matrix) {
  Schedule schedule;
  schedule.numRows = matrix.numRows;
  schedule.numColumns = matrix.numColumns;
  schedule.numEntries = matrix.offsets[matrix.numRows];
  schedule.columns = matrix.columns;
  schedule.entries = matrix.entries;
  int64_t numSegments = 0;
  for (int64_t row = 0; row < matrix.numRows; ++row)
    numSegments += countPieces(matrix.offsets[row + 1] - matrix.offsets[row]);
  checkNumEntries(numSegments);
  schedule.segments = device.allocateArray<Segment>(numSegments);

  Chunk next{0, 0};
  schedule.chunks.push_back(next);
  auto append = [&](Segment segment) {
    Chunk open = schedule.chunks.back();
    if (next.firstPosition - open.firstPosition + segment.length >
            kMaxChunkEntries ||
        next.firstSegment - open.firstSegment == kMaxChunkSegments)
      schedule.chunks.push_back(next);
    schedule.segments[next.firstSegment++] = segment;
    next.firstPosition += segment.length;
  };
  for (int32_t row = 0; row < matrix.numRows; ++row) {
    int32_t length = matrix.offsets[row + 1] - matrix.offsets[row];
    int64_t pieces = countPieces(length);
    if (pieces == 1) {
      append({row, length, -1});
      continue;
    }
    auto first = int32_t(schedule.numPartials);
    for (; pieces; --pieces) {
      auto piece = int32_t(length / pieces);
      append({row, piece, int32_t(schedule.numPartials++)});
      length -= piece;
    }
    schedule.splitRows.push_back({row, first, int32_t(schedule.numPartials)});
  }
  schedule.chunks.push_back(next);
  return schedule;
}

} // namespace

const Schedule &getSchedule(CPUDevice &device, const Pattern &pattern,
                            bool transposed) {
  return pattern.memoize<Schedule>({transposed}, [&] {
    return buildSchedule(device, compressRows(device, pattern, transposed));
  });
}

} // namespace sgrad::runtime::cpu
