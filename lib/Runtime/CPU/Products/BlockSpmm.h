//===- BlockSpmm.h - Sparse times dense, by blocks --------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_PRODUCTS_BLOCKSPMM_H
#define SPARSEGRAD_RUNTIME_CPU_PRODUCTS_BLOCKSPMM_H

#include "Product.h"

namespace sgrad::runtime::cpu {

/// Computes the sums of a product that `usesBlocks`.
ProductKernel getBlockKernel();

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_PRODUCTS_BLOCKSPMM_H
