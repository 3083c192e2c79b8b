//===- Error.h - Failures inside the runtime --------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_ERROR_H
#define SPARSEGRAD_RUNTIME_ERROR_H

#include <cstdint>
#include <sstream>
#include <stdexcept>

namespace sgrad::runtime {

/// Unwinds through generated code to the call's boundary, where it gains the
/// op's location and becomes a value.
class Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// Out of line, so that a host built without exceptions can include this file.
[[noreturn]] void throwError(const std::string &message);

/// Throws the concatenation of `parts`: lowercase, with no full stop.
template <typename... Parts>
[[noreturn]] void fail(const Parts &...parts) {
  std::ostringstream message;
  (message << ... << parts);
  throwError(message.str());
}

inline int64_t checkedProduct(int64_t lhs, int64_t rhs) {
  int64_t product;
  if (__builtin_mul_overflow(lhs, rhs, &product))
    fail("the size ", lhs, " x ", rhs, " does not fit in 64 bits");
  return product;
}

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_ERROR_H
