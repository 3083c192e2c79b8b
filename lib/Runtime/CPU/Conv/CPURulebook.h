//===- CPURulebook.h - A rulebook in host memory ----------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_CONV_CPURULEBOOK_H
#define SPARSEGRAD_RUNTIME_CPU_CONV_CPURULEBOOK_H

#include "CPU/Device/CPUDevice.h"

namespace sgrad::runtime::cpu {

/// The rows that one tap joins. A shift of the grid keeps the order of its
/// sites, so both lists increase, and serve either direction.
struct TapPairs {
  const int32_t *from = nullptr, *to = nullptr;
  int64_t count = 0;

  TapPairs reverse() const { return {to, from, count}; }
};

/// What a search finds; it is memoised on the input's pattern.
struct Neighbours {
  /// From input rows to output rows.
  std::vector<TapPairs> taps;
  std::vector<Array<int32_t>> storage;
  /// Null if the output sites are the input's.
  PatternRef output;
};

class CPURulebook final : public Rulebook {
public:
  CPURulebook(const SiteWindow &window, const Pattern &sites,
              const Neighbours &neighbours)
      : Rulebook(window, &sites,
                 neighbours.output ? neighbours.output : &sites),
        taps(neighbours.taps) {}

  /// Lives as long as `input`.
  const std::vector<TapPairs> &taps;
};

/// From output rows to input rows if `reversed`.
std::vector<TapPairs> getTaps(const Rulebook &rulebook, bool reversed);
int64_t countPairs(const std::vector<TapPairs> &taps);

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_CONV_CPURULEBOOK_H
