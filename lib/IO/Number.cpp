//===- Number.cpp - Converting numbers to an element type -----------------===//

#include "Number.h"

#include <fast_float/fast_float.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iomanip>

namespace sgrad::io {

std::optional<Number> parseNumber(StringRef text) {
  if (!text.starts_with("+-"))
    text.consume_front("+");
  double real = 0;
  auto [end, status] = fast_float::from_chars(text.begin(), text.end(), real);
  if (status == std::errc::invalid_argument)
    return std::nullopt;
  if (end != text.end()) {
    if (*end != 'D' && *end != 'd')
      return std::nullopt;
    std::string respelled = text.str();
    respelled[end - text.begin()] = 'e';
    return parseNumber(respelled);
  }
  if (!(std::abs(real) >= 0x1p53))
    return real;
  // A double may have rounded an integer this long.
  uint64_t magnitude = 0;
  bool negative = text.consume_front("-");
  auto exact = std::from_chars(text.begin(), text.end(), magnitude);
  if (exact.ec != std::errc() || exact.ptr != text.end())
    return real;
  return negative ? -Number(magnitude) : Number(magnitude);
}

void failToFit(Number number, SgradElement element) {
  bool whole = std::trunc(number) == number;
  fail("the value ", std::setprecision(whole ? 20 : 15), number,
       whole ? " does not fit in " : " is not an integer, but the type is ",
       runtime::getElementName(element));
}

} // namespace sgrad::io
