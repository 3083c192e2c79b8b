//===- Device.cpp - Opening a device --------------------------------------===//

#include "CPU/Device/CPUDevice.h"
#include "CudaLoader.h"

namespace sgrad::runtime {

Ref<Device> Device::open(const DeviceOptions &options) {
  if (options.threads < 0 || options.threads > kMaxThreads)
    fail("the number of threads must be between 0 and ", kMaxThreads,
         ", but is ", options.threads);
  if (options.memoryLimit < 0)
    fail("the memory limit must not be negative, but is ", options.memoryLimit);
  if (options.kind == DeviceKind::CUDA)
    return openCudaDevice(options);
  return makeRef<cpu::CPUDevice>(options);
}

} // namespace sgrad::runtime
