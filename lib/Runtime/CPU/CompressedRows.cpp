//===- CompressedRows.cpp - A matrix pattern by rows ----------------------===//

#include "CPU/CompressedRows.h"

#include "CPU/Algorithms.h"

namespace sgrad::runtime::cpu {
namespace {

/// Each entry's coordinate in dimension `dim` over all batches, padded.
Array<int32_t> getLines(CPUDevice &device, const Pattern &pattern, size_t dim) {
  const Levels &levels = getLevels(pattern);
  const Shape &shape = pattern.getShape();
  int64_t count = pattern.getNumEntries();
  return tabulate<int32_t>(device, count + kColumnPadding, [&](int64_t i) {
    if (i >= count)
      return int64_t(0);
    int64_t batch = 0;
    for (size_t level = 0; level + 2 < shape.size(); ++level)
      batch = batch * shape[level] + levels[level][i];
    return batch * shape[dim] + levels[dim][i];
  });
}

} // namespace

CompressedRows compressRows(CPUDevice &device, const Pattern &pattern,
                            bool transposed) {
  const Shape &shape = pattern.getShape();
  size_t rowDim = shape.size() - 2, columnDim = shape.size() - 1;
  if (transposed)
    std::swap(rowDim, columnDim);
  CompressedRows matrix;
  matrix.numRows = countLines(shape, /*columns=*/transposed);
  matrix.numColumns = countLines(shape, /*columns=*/!transposed);
  matrix.offsets =
      Array<int32_t>(device.allocateZeros(SGRAD_I32, {matrix.numRows + 1}));
  matrix.columns = getLines(device, pattern, columnDim);

  int64_t count = pattern.getNumEntries();
  Array<int32_t> rows = getLines(device, pattern, rowDim);
  int32_t *offsets = matrix.offsets.data();
  for (int64_t i = 0; i < count; ++i)
    ++offsets[rows[i] + !transposed];
  std::partial_sum(offsets, matrix.offsets.end(), offsets);
  if (!transposed)
    return matrix;

  // Filling each row from its end moves its offset back to its start.
  matrix.entries = device.allocateArray<int32_t>(count);
  for (int64_t i = count; i--;)
    matrix.entries[--offsets[rows[i]]] = i;
  device.forEach(count, 4, [&](int64_t i) {
    rows[i] = matrix.columns[matrix.entries[i]];
  });
  matrix.columns = rows;
  return matrix;
}

const CompressedRows &
getCompressedRows(CPUDevice &device, const Pattern &pattern, bool transposed) {
  return pattern.memoize<CompressedRows>(
      {transposed}, [&] { return compressRows(device, pattern, transposed); });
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
