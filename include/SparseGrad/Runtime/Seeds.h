//===- Seeds.h - Seeds that change between a graph's replays ----*- C++ -*-===//
//
// A seed is a scalar on the host, which a CUDA graph would repeat. So a host
// that captures one passes a placeholder instead, which stands for a word in
// the GPU's memory. It is an ordinary number to generated code, which may fold
// it and save it for a backward pass. Only the kernels that draw look it up.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_SEEDS_H
#define SPARSEGRAD_RUNTIME_SEEDS_H

#include "SparseGrad/Runtime/Device.h"
#include "SparseGrad/Runtime/Philox.h"

namespace sgrad::runtime {

/// Gives a placeholder for the i64 in `word`, for as long as the graph lives
/// that `device` is capturing. Draws are those of that i64 as a seed.
int64_t makeSeedPlaceholder(Device &device, const Buffer &word);

/// As `philox::foldSeed`, but a placeholder gives another.
int64_t foldSeedOrPlaceholder(int64_t seed, int64_t data);

/// A seed as a GPU's kernel takes it.
struct GpuSeed {
  static GpuSeed find(int64_t seedOrPlaceholder);

  SGRAD_HOST_DEVICE int64_t get() const {
    return !word ? number : isFolded ? philox::foldSeed(*word, number) : *word;
  }

  const int64_t *word;
  bool isFolded;
  /// The seed if there is no `word`, and else what is folded into that.
  int64_t number;
};

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_SEEDS_H
