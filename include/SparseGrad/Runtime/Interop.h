//===- Interop.h - Tensors from and to a host's own arrays ------*- C++ -*-===//
//
// Arrays are contiguous, row-major and in the memory of `device`. Dense data
// and canonical values are shared, never copied. A failure throws an `Error`.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_INTEROP_H
#define SPARSEGRAD_RUNTIME_INTEROP_H

#include "SparseGrad/Runtime/Tensor.h"

namespace sgrad::runtime {

/// `data` must outlive the buffer, and any result that shares it.
template <typename T>
Buffer borrow(const T *data, const Shape &shape) {
  return {nullptr, const_cast<T *>(data), getElement<T>(), shape};
}

Tensor makeDense(Device &device, const Buffer &values);

/// From i32 or i64 `indices` [sparse dimensions, n] and `values` [n, block...],
/// in any order. Duplicates are summed.
Tensor makeCoo(Device &device, const Shape &shape, const Buffer &indices,
               const Buffer &values);

/// From `offsets` [batches * rows + 1], `columns` [n] and `values`
/// [n, block...], in any order within a row. Duplicates are summed.
Tensor makeCsr(Device &device, const Shape &shape, const Buffer &offsets,
               const Buffer &columns, const Buffer &values);

/// Likewise, from `offsets` [columns + 1] and `rows` [n].
Tensor makeCsc(Device &device, const Shape &shape, const Buffer &offsets,
               const Buffer &rows, const Buffer &values);

/// `Device::fromOffsets`, for arrays whose ranks and sizes are not yet checked.
Coalesced coalesceRows(Device &device, const Shape &levels,
                       const Buffer &offsets, const Buffer &columns);

/// Shares the pattern of `tensor` and all that is planned for it.
Tensor withValues(const Tensor &tensor, const Buffer &values);

/// i64 [sparse dimensions, entries]: a sparse tensor's coordinates in storage
/// order.
Buffer getIndices(const Tensor &tensor, Device &device);

/// i64 [batches * rows + 1]: where each row's entries start, or each column's
/// in a CSC tensor.
Buffer getOffsets(const Tensor &tensor, Device &device);

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_INTEROP_H
