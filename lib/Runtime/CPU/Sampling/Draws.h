//===- Draws.h - Choosing among a row's edges -------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_SAMPLING_DRAWS_H
#define SPARSEGRAD_RUNTIME_CPU_SAMPLING_DRAWS_H

#include "Adjacency.h"

#include "SparseGrad/Runtime/Philox.h"

#include <algorithm>

namespace sgrad::runtime::sampling {

/// The rows or walks that share a stream of numbers, and so a thread.
constexpr int64_t kBlock = 64;

/// SplitMix64's output function, which is one to one.
inline uint64_t mixBits(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

/// One block's random numbers. Philox picks where a SplitMix64 sequence (Steele
/// et al., OOPSLA 2014) starts, whose steps are several times cheaper.
class Draws {
public:
  Draws(int64_t seed, int64_t block)
      : state(uint64_t(philox::foldSeed(seed, block))) {}

  /// Uniform in [0, bound), but for a bias of bound / 2^64.
  int64_t below(int64_t bound) {
    return int64_t(__uint128_t(next()) * uint64_t(bound) >> 64);
  }
  /// Uniform in (0, 1).
  double fraction() { return (double(next() >> 12) + 0.5) * 0x1p-52; }

  /// Writes `count` distinct edges of `row`, every set being equally likely.
  void chooseDistinct(Span row, int64_t count, int64_t *chosen) {
    if (count > kMaxScanned)
      return chooseMany(row, count, chosen);
    // Floyd's algorithm.
    for (int64_t i = 0, last = row.end - count; i < count; ++i, ++last) {
      int64_t edge = row.begin + below(last + 1 - row.begin);
      bool isTaken = false;
      for (int64_t j = 0; j < i; ++j)
        isTaken |= chosen[j] == edge;
      chosen[i] = isTaken ? last : edge;
    }
  }

  /// Writes `count` positions in `weights`, each drawn in proportion to its
  /// weight, and overwrites those. Enough of them must be positive.
  void chooseWeighted(std::vector<double> &weights, int64_t count, bool replace,
                      int64_t *chosen);

private:
  static constexpr int64_t kMaxScanned = 64;

  uint64_t next() { return mixBits(state += 0x9E3779B97F4A7C15); }
  void chooseMany(Span row, int64_t count, int64_t *chosen);

  uint64_t state;
};

} // namespace sgrad::runtime::sampling

#endif // SPARSEGRAD_RUNTIME_CPU_SAMPLING_DRAWS_H
