//===- OldGlibc.cpp - What LLVM's archives miss in glibc 2.28 -------------===//
//
// A distribution builds LLVM against its own, newer glibc.
//
//===----------------------------------------------------------------------===//

#include <cstddef>
#include <random>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

/// Zero is always safe: it makes reference counts atomic.
char __libc_single_threaded = 0;

unsigned arc4random() { return std::random_device()(); }

/// Only LLVM's timers report these statistics.
struct MallocStatistics {
  size_t fields[10];
};
MallocStatistics mallinfo2() { return {}; }

} // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
