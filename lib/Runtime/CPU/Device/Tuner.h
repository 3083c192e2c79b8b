//===- Tuner.h - Choosing among variants by their times ---------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_DEVICE_TUNER_H
#define SPARSEGRAD_RUNTIME_CPU_DEVICE_TUNER_H

#include <array>
#include <cstdint>
#include <mutex>

namespace sgrad::runtime::cpu {

/// The bytes of this processor's data caches, or typical ones if it hides them.
struct CacheSizes {
  int64_t first, second, third;
};
const CacheSizes &getCacheSizes();

/// Finds the fastest way to run a kernel that is called again and again. A
/// variant is a set of options, one to a bit. All must give the same results,
/// since the choice depends on the clock. Threads may share a tuner.
///
/// The best variant so far is compared with those that differ from it in one
/// option. The comparison is repeated whenever the number of calls has grown
/// fourfold, so a disturbed timing does not decide for good.
class Tuner {
public:
  static constexpr unsigned kMaxOptions = 5;

  struct Choice {
    unsigned variant;
    /// Whether to `record` its time as a trial.
    bool isTrial;
  };

  explicit Tuner(unsigned guess) : best(guess) {}

  /// Only the bits of `options` are tried.
  Choice choose(unsigned options) const;
  void record(Choice choice, double seconds) const;
  /// Of all recorded calls.
  double getSeconds() const;

private:
  struct Score {
    int trials = 0;
    double seconds = 0;
  };

  mutable std::mutex mutex;
  mutable std::array<Score, 1 << kMaxOptions> scores;
  mutable unsigned best;
  mutable int64_t calls = 0;
  mutable double totalSeconds = 0;
};

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_DEVICE_TUNER_H
