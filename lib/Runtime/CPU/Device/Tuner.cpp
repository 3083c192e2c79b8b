//===- Tuner.cpp - Choosing among variants by their times -----------------===//

#include "Tuner.h"

#include "SparseGrad/Runtime/ForkGuard.h"

#include <algorithm>
#include <unistd.h>

namespace sgrad::runtime::cpu {

const CacheSizes &getCacheSizes() {
  auto ask = [](int name, int64_t typical) {
    int64_t bytes = sysconf(name);
    return bytes > 0 ? bytes : typical;
  };
  static const CacheSizes sizes{ask(_SC_LEVEL1_DCACHE_SIZE, 32 << 10),
                                ask(_SC_LEVEL2_CACHE_SIZE, 1 << 20),
                                ask(_SC_LEVEL3_CACHE_SIZE, 16 << 20)};
  return sizes;
}

Tuner::Choice Tuner::choose(unsigned options) const {
  ForkGuard guard;
  std::lock_guard<std::mutex> lock(mutex);
  // The first call finds cold caches and new memory, and so is no trial.
  int rounds = calls > 0;
  for (int64_t due = 16; due <= calls; due *= 4)
    ++rounds;
  if (scores[best].trials < rounds)
    return {best, true};
  for (unsigned option = 1; option <= options; option *= 2)
    if (options & option && scores[best ^ option].trials < rounds)
      return {best ^ option, true};
  return {best, false};
}

void Tuner::record(Choice choice, double seconds) const {
  ForkGuard guard;
  std::lock_guard<std::mutex> lock(mutex);
  ++calls;
  totalSeconds += seconds;
  if (!choice.isTrial)
    return;
  // Other work on the machine only ever adds to a time.
  Score &score = scores[choice.variant];
  score.seconds = score.trials++ ? std::min(score.seconds, seconds) : seconds;
  if (score.seconds < scores[best].seconds)
    best = choice.variant;
}

double Tuner::getSeconds() const {
  ForkGuard guard;
  std::lock_guard<std::mutex> lock(mutex);
  return totalSeconds;
}

} // namespace sgrad::runtime::cpu
