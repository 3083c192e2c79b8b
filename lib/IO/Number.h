//===- Number.h - Converting numbers to an element type ---------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_IO_NUMBER_H
#define SPARSEGRAD_LIB_IO_NUMBER_H

#include "Formats.h"

#include <optional>

namespace sgrad::io {

/// Holds every 64-bit integer and every double exactly.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

/// Reads all of `text` as C or Fortran prints a number.
std::optional<Number> parseNumber(StringRef text);

[[noreturn]] void failToFit(Number number, SgradElement element);

/// Rounds to a floating-point type, but never to an integer.
template <typename T>
T narrow(Number number) {
  if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    if (!(number >= Limits::min() && number <= Limits::max()) ||
        T(number) != number)
      failToFit(number, runtime::getElement<T>());
  }
  return T(number);
}

} // namespace sgrad::io

#endif // SPARSEGRAD_LIB_IO_NUMBER_H
