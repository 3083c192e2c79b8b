//===- RunProgram.cpp - Runs a program that was compiled for a GPU --------===//
//
// SGRAD_PROGRAM takes no arguments and gives dense floating-point tensors. This
// prints the elements of each on a line, and fails unless a second call gives
// the same bits.
//
//===----------------------------------------------------------------------===//

#include "SparseGrad/Runtime/Call.h"

#include <iostream>

using namespace sgrad::runtime;

extern "C" const SgradFunction SGRAD_PROGRAM;

static std::string run(Device &device) {
  std::ostringstream out;
  out.precision(17);
  for (const Tensor &result : call(SGRAD_PROGRAM, device, {})) {
    dispatchAnyFloat(result.values.getElement(), [&](auto zero) {
      std::vector<decltype(zero)> values(result.values.getNumElements());
      device.copyToHost(values.data(), result.values.getData(),
                        result.values.getBytes());
      for (auto value : values)
        out << Accumulator<decltype(zero)>(value) << ' ';
    });
    out << '\n';
  }
  return out.str();
}

int main() try {
  Ref<Device> device = Device::open({DeviceKind::CUDA});
  std::string first = run(*device);
  if (run(*device) != first)
    fail("a second call gave other results");
  std::cout << first;
  return 0;
} catch (const Error &error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
