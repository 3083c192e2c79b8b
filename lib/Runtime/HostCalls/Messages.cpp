//===- Messages.cpp - The calls that check and print ----------------------===//

#include "Checks.h"
#include "Generated/HostCalls.h"

#include <charconv>
#include <iostream>

namespace sgrad::runtime {

/// Writes `format`, calling `printNext` in place of each `{}`.
template <typename Fn>
static std::string fill(std::string_view format, Fn &&printNext) {
  std::ostringstream text;
  for (size_t place; (place = format.find("{}")) != format.npos;
       format.remove_prefix(place + 2)) {
    text << format.substr(0, place);
    printNext(text);
  }
  text << format;
  return text.str();
}

/// With as many digits as it takes, so that 1.0000001 is not shown as 1.
static void printExactly(std::ostream &out, const Buffer &scalar) {
  dispatchElement(scalar.getElement(), [&](auto zero) {
    auto number = +*scalar.getData<decltype(zero)>();
    char digits[32];
    out.write(digits,
              std::to_chars(digits, std::end(digits), number).ptr - digits);
  });
}

std::string formatRangeError(const char *message, const Buffer &offender,
                             const Shape &numbers) {
  int64_t next = -1;
  return fill(message, [&](std::ostream &out) {
    if (next < 0)
      printExactly(out, offender);
    else
      out << numbers[next];
    ++next;
  });
}

void host::check(Context &, const CheckArgs &args) {
  int64_t next = 0;
  if (!args.condition)
    fail(fill(args.message, [&](std::ostream &out) {
      out << readScalar<int64_t>(args.numbers[next++]);
    }));
}

void host::checkRange(Context &context, const CheckRangeArgs &args) {
  FindOutsideArgs check{args.x, args.low, args.high, args.exempt};
  Shape numbers = args.numbers.toShape();
  if (context.checks && numbers.size() <= RangeChecks::kMaxNumbers)
    return context.checks->start(check, context.site, args.message, numbers);
  int64_t position = runKernel(context.device, check);
  if (position < 0)
    return;
  int64_t offender = 0, bytes = getElementBytes(args.x.getElement());
  context.device.copyToHost(&offender,
                            args.x.getData<char>() + position * bytes, bytes);
  fail(formatRangeError(args.message, {{}, &offender, args.x.getElement(), {}},
                        numbers));
}

void host::print(Context &context, const PrintArgs &args) {
  context.settleChecks();
  int64_t next = 0;
  std::string line = fill(args.format, [&](std::ostream &out) {
    const SgradBuffer &value = args.values[next++];
    if (value.rank == SGRAD_SCALAR_RANK)
      return printBuffer(out, makeScalar(value.element, value.shape).values);
    Buffer buffer(&value);
    if (context.device.getOptions().kind == DeviceKind::CPU)
      return printBuffer(out, buffer);
    std::vector<int64_t> copy(buffer.getBytes() / sizeof(int64_t) + 1);
    context.device.copyToHost(copy.data(), value.data, buffer.getBytes());
    printBuffer(out, Buffer({}, copy.data(), value.element, buffer.getShape()));
  });
  std::ostream &out =
      context.options.output ? *context.options.output : std::cout;
  out << line + '\n' << std::flush;
}

} // namespace sgrad::runtime
