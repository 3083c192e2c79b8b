//===- MessageCalls.cpp - The calls that check and print ------------------===//

#include "ABI.h"

#include <charconv>
#include <iostream>

using namespace sgrad::runtime;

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

extern "C" {

void sgrad_rt_check(SGRAD_CALL, const char *message) {
  Frame f(SGRAD_FRAME);
  int64_t next = 1;
  if (!f.getScalar<bool>(0))
    fail(fill(message, [&](std::ostream &out) { out << f.getScalar(next++); }));
}

void sgrad_rt_check_range(SGRAD_CALL, const char *message) {
  KernelFrame f(SGRAD_FRAME);
  Buffer buffer = f.getBuffer(0);
  int64_t position =
      f.device.findOutside(buffer, f.getScalar<double>(1),
                           f.getScalar<double>(2), f.getScalar<double>(3));
  if (position < 0)
    return;
  int64_t next = 3;
  fail(fill(message, [&](std::ostream &out) {
    if (next++ == 3)
      printExactly(out, f.device, buffer, position);
    else
      out << f.getScalar(next - 1);
  }));
}

void sgrad_rt_print(SGRAD_CALL, const char *format) {
  Frame f(SGRAD_FRAME);
  int64_t next = 0;
  std::string line = fill(format, [&](std::ostream &out) {
    const SgradBuffer &box = f.getBox(next++);
    if (box.rank == SGRAD_SCALAR_RANK)
      return printBuffer(out, makeScalar(box.element, box.shape).values);
    Buffer buffer(&box);
    if (f.device.getOptions().kind == DeviceKind::CPU)
      return printBuffer(out, buffer);
    std::vector<int64_t> host(buffer.getBytes() / sizeof(int64_t) + 1);
    f.device.copyToHost(host.data(), box.data, buffer.getBytes());
    printBuffer(out, Buffer({}, host.data(), box.element, buffer.getShape()));
  });
  std::ostream &out =
      context->options.output ? *context->options.output : std::cout;
  out << line + '\n' << std::flush;
}

} // extern "C"
