//===- BlockSpmm.h - Sparse times dense, by blocks --------------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_RUNTIME_CPU_BLOCKSPMM_H
#define SPARSEGRAD_LIB_RUNTIME_CPU_BLOCKSPMM_H

#include "CPU/Product.h"

namespace sgrad::runtime::cpu {

/// Computes the sums of a product that `usesBlocks`.
ProductKernel getBlockKernel();

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_LIB_RUNTIME_CPU_BLOCKSPMM_H
