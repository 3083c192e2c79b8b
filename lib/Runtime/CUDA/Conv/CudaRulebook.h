//===- CudaRulebook.h - A rulebook on the GPU -------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_CONV_CUDARULEBOOK_H
#define SPARSEGRAD_RUNTIME_CUDA_CONV_CUDARULEBOOK_H

#include "CUDA/Device/Stream.h"

namespace sgrad::runtime::cuda {

/// The pairs of sites that taps join, by tap and then by either site.
struct PairList {
  /// With room for every possible pair, so that the host need not wait.
  Array<int32_t> inputs, outputs;
  /// [taps + 1].
  Array<int64_t> tapOffsets;
};

/// What a search found. The input's pattern memoises it, and it memoises what
/// the kernels derive from it.
class Neighbours : public Memoizing {
public:
  Neighbours(PatternRef output, int64_t numInputs, Array<int32_t> table)
      : output(std::move(output)), numInputs(numInputs),
        table(std::move(table)) {}

  /// [taps, output sites]: the input site that each reads, or -1. If
  /// `reversed`, inputs and outputs change places.
  const Array<int32_t> &getTable(Stream &stream, bool reversed) const;
  const PairList &getPairs(Stream &stream) const;

  /// Null if the output sites are the input's.
  const PatternRef output;

private:
  int64_t numInputs;
  Array<int32_t> table;
};

const Neighbours &getNeighbours(const Rulebook &rulebook);

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_CONV_CUDARULEBOOK_H
