//===- CompressedRows.h - A matrix pattern by rows --------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_PATTERNS_COMPRESSEDROWS_H
#define SPARSEGRAD_RUNTIME_CPU_PATTERNS_COMPRESSEDROWS_H

#include "CPUPattern.h"

namespace sgrad::runtime::cpu {

/// How far past a row's end a kernel may read columns, to prefetch.
constexpr int64_t kColumnPadding = 64;

/// A pattern [B, N, M], or its transpose, as one block-diagonal CSR matrix.
struct CompressedRows {
  /// Over all batches.
  int64_t numRows = 0, numColumns = 0;
  /// [numRows + 1].
  Array<int32_t> offsets;
  /// [entries + kColumnPadding], counted over all batches. The padding is zero.
  Array<int32_t> columns;
  /// [entries]: the pattern's entry at each position. Absent unless transposed.
  Array<int32_t> entries;
  /// False for an edge list, whose rows keep their listed order.
  bool hasSortedRows = true;
};

/// Room for `count` columns, with their padding set.
Array<int32_t> allocateColumns(CPUDevice &device, int64_t count);

/// Fills the columns of `matrix`, which has its offsets, and tells whether they
/// are canonical: all in range, and rising within each row.
bool copyColumns(CPUDevice &device, const Buffer &columns,
                 const CompressedRows &matrix);

/// The pattern of `matrix`, which holds nothing else until its coordinates are
/// asked for.
PatternRef makePattern(const CompressedRows &matrix);

CompressedRows compressRows(CPUDevice &device, const Pattern &pattern,
                            bool transposed);

/// `compressRows`, memoised.
const CompressedRows &getCompressedRows(CPUDevice &device,
                                        const Pattern &pattern,
                                        bool transposed = false);

/// Calls `body` on ranges of rows that hold similar numbers of entries, each of
/// which takes about `cost` operations.
void parallelForRows(CPUDevice &device, const CompressedRows &rows, double cost,
                     TaskRange body);

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_PATTERNS_COMPRESSEDROWS_H
