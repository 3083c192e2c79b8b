//===- Transpose.h - Transposing a dense matrix -----------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_DEVICE_TRANSPOSE_H
#define SPARSEGRAD_RUNTIME_CPU_DEVICE_TRANSPOSE_H

#include "CPUDevice.h"

namespace sgrad::runtime::cpu {

/// Sets `to` [columns, rows] to the transpose of `from` [rows, columns]. Both
/// are contiguous, and hold elements of `bytes` bytes, which is 4 or 8.
void transposeMatrix(CPUDevice &device, const void *from, int64_t rows,
                     int64_t columns, int64_t bytes, void *to);

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_DEVICE_TRANSPOSE_H
