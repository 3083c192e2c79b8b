//===- CompressedRows.cpp - A matrix pattern by rows ----------------------===//

#include "CompressedRows.h"

#include "CPU/Device/Algorithms.h"

namespace sgrad::runtime::cpu {
namespace {

CompressedRows compressLevels(CPUDevice &device, const Pattern &pattern) {
  const Levels &levels = getLevels(device, pattern);
  const Shape &shape = pattern.getShape();
  const size_t rowDim = shape.size() - 2;
  const int64_t count = pattern.getNumEntries();
  // An entry's coordinate in dimension `dim`, over all batches.
  auto getLine = [&](size_t dim, int64_t i) {
    int64_t batch = 0;
    for (size_t level = 0; level < rowDim; ++level)
      batch = batch * shape[level] + levels[level][i];
    return batch * shape[dim] + levels[dim][i];
  };
  CompressedRows matrix;
  matrix.numRows = countLines(shape, /*columns=*/false);
  matrix.numColumns = countLines(shape, /*columns=*/true);
  matrix.offsets = findOffsets(device, count, matrix.numRows,
                               [&](int64_t i) { return getLine(rowDim, i); });
  matrix.columns = allocateColumns(device, count);
  device.forEach(count, 2, [&](int64_t i) {
    matrix.columns[i] = int32_t(getLine(rowDim + 1, i));
  });
  return matrix;
}

CompressedRows transpose(CPUDevice &device, const CompressedRows &matrix) {
  const int64_t count = matrix.offsets[matrix.numRows];
  CompressedRows result;
  result.numRows = matrix.numColumns;
  result.numColumns = matrix.numRows;
  result.columns = allocateColumns(device, count);
  result.entries = device.allocateArray<int32_t>(count);
  const int32_t *offsets = matrix.offsets.data(), *keys = matrix.columns.data();
  int32_t *columns = result.columns.data(), *entries = result.entries.data();
  result.offsets = sortByCounting(
      device, count, result.numRows, [=](int64_t i) { return keys[i]; },
      [&](int32_t i, int32_t end, int32_t *cursors) {
        int64_t row = findPartition(
            0, matrix.numRows, [&](int64_t r) { return offsets[r + 1] <= i; });
        for (; i < end; ++row) {
          for (int32_t stop = std::min(end, offsets[row + 1]); i < stop; ++i) {
            int32_t to = cursors[keys[i]]++;
            columns[to] = int32_t(row);
            entries[to] = i;
          }
        }
      });
  return result;
}

/// The coordinates of a pattern that was made of compressed rows.
Levels expandRows(CPUDevice &device, const Pattern &pattern) {
  const CompressedRows &matrix = getCompressedRows(device, pattern);
  int64_t count = pattern.getNumEntries();
  return {expandOffsets(device, matrix.offsets.data(), matrix.numRows),
          tabulate<int64_t>(device, count,
                            [&](int64_t i) { return matrix.columns[i]; })};
}

} // namespace

Array<int32_t> allocateColumns(CPUDevice &device, int64_t count) {
  auto columns = device.allocateArray<int32_t>(count + kColumnPadding);
  std::fill_n(&columns[count], kColumnPadding, 0);
  return columns;
}

PatternRef makePattern(const CompressedRows &matrix) {
  PatternRef pattern =
      makeRef<CPUPattern>(Shape{matrix.numRows, matrix.numColumns},
                          matrix.offsets[matrix.numRows], Levels());
  pattern->memoize<CompressedRows>({false}, [&] { return matrix; });
  return pattern;
}

bool isCompressed(const Pattern &pattern) {
  if (pattern.getDeviceKind() != DeviceKind::CPU)
    fail("a sparse tensor is on a GPU, but is used on the CPU");
  return int(static_cast<const CPUPattern &>(pattern).levels.size()) !=
         pattern.getRank();
}

const Levels &getLevels(CPUDevice &device, const Pattern &pattern) {
  if (!isCompressed(pattern))
    return static_cast<const CPUPattern &>(pattern).levels;
  return pattern.memoize<Levels>({},
                                 [&] { return expandRows(device, pattern); });
}

CompressedRows compressRows(CPUDevice &device, const Pattern &pattern,
                            bool transposed) {
  const CompressedRows &matrix = getCompressedRows(device, pattern);
  return transposed ? transpose(device, matrix) : matrix;
}

const CompressedRows &
getCompressedRows(CPUDevice &device, const Pattern &pattern, bool transposed) {
  return pattern.memoize<CompressedRows>({transposed}, [&] {
    return transposed ? compressRows(device, pattern, transposed)
                      : compressLevels(device, pattern);
  });
}

void parallelForRows(CPUDevice &device, const CompressedRows &rows, double cost,
                     TaskRange body) {
  // A row weighs as much as an entry, so that empty ones are shared out too.
  auto getWeightBefore = [&](int64_t row) { return rows.offsets[row] + row; };
  auto getRowAt = [&](int64_t weight) {
    return findPartition(0, rows.numRows, [&](int64_t row) {
      return getWeightBefore(row) < weight;
    });
  };
  int64_t total = getWeightBefore(rows.numRows);
  device.parallelFor(total, total * cost, [&](int64_t begin, int64_t end) {
    int64_t first = getRowAt(begin), last = getRowAt(end);
    if (first < last)
      body(first, last);
  });
}

} // namespace sgrad::runtime::cpu
