//===- Assert.h - Checks of the project's own invariants --------*- C++ -*-===//
//
// An assertion states what only a mistake in SparseGrad can make false; a
// user's mistake gets a diagnostic instead. The CMake option SGRAD_ASSERTIONS
// turns them on. `assert` is not used, because NDEBUG also changes the headers
// of LLVM, whose libraries were built with it.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_ASSERT_H
#define SPARSEGRAD_ASSERT_H

#include <cstdio>
#include <cstdlib>

namespace sgrad::detail {
[[noreturn]] inline void failAssertion(const char *condition,
                                       const char *function, int line) {
  std::fprintf(stderr, "%s, line %d: assertion failed: %s\n", function, line,
               condition);
  std::abort();
}
} // namespace sgrad::detail

#ifdef SGRAD_ASSERTIONS
#define SGRAD_ASSERT(condition)                                                \
  ((condition)                                                                 \
       ? void()                                                                \
       : ::sgrad::detail::failAssertion(#condition, __func__, __LINE__))
#else
#define SGRAD_ASSERT(condition) void(false && (condition))
#endif

#endif // SPARSEGRAD_ASSERT_H
