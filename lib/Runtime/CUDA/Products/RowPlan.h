//===- RowPlan.h - A matrix pattern divided into tasks ----------*- C++ -*-===//
//
// Batches are laid along the diagonal of one matrix. A short row is one task. A
// long row, a *hub*, is split into several tasks, its *pieces*, whose partial
// results are combined in order. The division depends on the pattern alone.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_PRODUCTS_ROWPLAN_H
#define SPARSEGRAD_RUNTIME_CUDA_PRODUCTS_ROWPLAN_H

#include "CUDA/Device/Stream.h"

namespace sgrad::runtime::cuda {

struct alignas(16) Task {
  int32_t row, begin, length;
  /// Where a hub's piece puts its partial result, or -1 for a whole row.
  int32_t slot;
};

struct Hub {
  int32_t row, firstSlot, endSlot;
};

struct RowPlan {
  int64_t numRows = 0, numColumns = 0, numTasks = 0, numHubs = 0, numSlots = 0;
  Array<int32_t> offsets, columns;
  /// In a transposed plan, the pattern's entry for each of `columns`.
  Array<int32_t> sources;
  /// Pieces of hubs come first, so that they start first. Nearby rows are
  /// sorted by length, so that the tasks of one warp end together.
  Buffer tasks;
  Buffer hubs;
};

/// Memoised.
const RowPlan &getRowPlan(Stream &stream, const Pattern &pattern,
                          bool transposed);

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_PRODUCTS_ROWPLAN_H
