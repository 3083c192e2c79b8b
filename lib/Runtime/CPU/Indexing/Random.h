//===- Random.h - Philox in bulk --------------------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_INDEXING_RANDOM_H
#define SPARSEGRAD_RUNTIME_CPU_INDEXING_RANDOM_H

#include <cstdint>

namespace sgrad::runtime::cpu {

/// Writes the four words of each of `count` blocks of `seed`'s stream, from
/// block `first` on.
void generateBlocks(uint64_t seed, uint64_t first, int64_t count,
                    uint32_t *words);
/// Likewise, for any blocks.
void generateListedBlocks(uint64_t seed, const uint64_t *blocks, int64_t count,
                          uint32_t *words);

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_INDEXING_RANDOM_H
