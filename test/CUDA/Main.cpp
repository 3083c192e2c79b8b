//===- Main.cpp - Runs the device suites on CUDA --------------------------===//

#include "DeviceTest.h"

#include <iostream>

using namespace sgrad::runtime;

Ref<Device> test::openTestDevice(DeviceOptions options) {
  options.kind = DeviceKind::CUDA;
  return Device::open(options);
}

int main(int argc, char **argv) {
  testing::InitGoogleTest(&argc, argv);
  try {
    test::openTestDevice({});
  } catch (const Error &error) {
    std::cerr << "error: " << error.what() << "\n";
    return 1;
  }
  return RUN_ALL_TESTS();
}
