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
static void printExactly(std::ostream &out, Device &device,
                         const Buffer &buffer, int64_t position) {
  dispatchElement(buffer.getElement(), [&](auto element) {
    device.copyToHost(&element, buffer.getData<decltype(element)>() + position,
                      sizeof(element));
    char digits[32];
    out.write(digits,
              std::to_chars(digits, std::end(digits), +element).ptr - digits);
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
  int64_t position =
      runKernel(context.device,
                FindOutsideArgs{args.x, args.low, args.high, args.exempt});
  if (position < 0)
    return;
  int64_t next = -1;
  fail(fill(args.message, [&](std::ostream &out) {
    if (next < 0)
      printExactly(out, context.device, args.x, position);
    else
      out << readScalar<int64_t>(args.numbers[next]);
    ++next;
  }));
}

void host::print(Context &context, const PrintArgs &args) {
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
