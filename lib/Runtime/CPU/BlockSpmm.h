//===- BlockSpmm.h - Sparse times dense, by blocks --------------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_RUNTIME_CPU_BLOCKSPMM_H
#define SPARSEGRAD_LIB_RUNTIME_CPU_BLOCKSPMM_H

#include "CPU/Product.h"

namespace sgrad::runtime::cpu {

/// A longer row has to be cut, to be shared out and so that its sum cannot
/// drift.
constexpr int64_t kMaxBlockRowLength = kMaxChunkEntries;

/// Computes the sums of `product`, where each `height` rows of `pattern` have
/// the same columns. Returns false if it leaves them to `runProduct`.
bool runBlockProduct(CPUDevice &device, const Product &product,
                     const Pattern &pattern, int64_t height);

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_LIB_RUNTIME_CPU_BLOCKSPMM_H
