//===- CoarseClock.h - A clock that is cheap to read ------------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_RUNTIME_COARSECLOCK_H
#define SPARSEGRAD_LIB_RUNTIME_COARSECLOCK_H

#include <chrono>
#include <ctime>

namespace sgrad::runtime {

/// Monotonic time, in steps of a few milliseconds.
inline std::chrono::nanoseconds getCoarseTime() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) +
         std::chrono::nanoseconds(now.tv_nsec);
}

} // namespace sgrad::runtime

#endif // SPARSEGRAD_LIB_RUNTIME_COARSECLOCK_H
