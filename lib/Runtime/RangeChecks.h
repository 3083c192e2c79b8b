//===- RangeChecks.h - Range checks that do not wait ------------*- C++ -*-===//
//
// On a GPU a range check only notes its first failure, and later kernels run
// all the same. That is safe because none of them trusts an index. The failure
// is reported before the host acts on any result: by printing or reading it, by
// keeping it for later calls, or by returning it.
//
// A call that does not wait may return all the same. If nothing is sure to ask
// for the failure later, the check is an assertion, as PyTorch's are: it ends
// all work on the GPU, so no result can be read.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_RANGECHECKS_H
#define SPARSEGRAD_RUNTIME_RANGECHECKS_H

#include "Checks.h"

namespace sgrad::runtime {

/// An error whose message has the location of its own op already.
struct LocatedError : Error {
  using Error::Error;
};

class RangeChecks : public Object {
public:
  static constexpr size_t kMaxNumbers = 2;

  /// `message` is as for `formatRangeError`.
  virtual void start(const FindOutsideArgs &check, const char *site,
                     const char *message, const Shape &numbers) = 0;
  /// An assertion that the keys of kept work are as they were.
  virtual void assertIdentical(const AreIdenticalArgs &pair,
                               const char *site) = 0;
  /// Before any check has started.
  virtual void turnIntoAssertions() = 0;
  /// Throws a `LocatedError` if a check has failed. Unless it `waits`, it may
  /// miss one that has not run yet.
  virtual void report(bool waits) = 0;
};

/// `message`, with the host scalar `offender` and then `numbers` in place of
/// its `{}`s.
std::string formatRangeError(const char *message, const Buffer &offender,
                             const Shape &numbers);

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_RANGECHECKS_H
