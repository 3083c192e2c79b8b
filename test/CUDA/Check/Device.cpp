//===- Device.cpp - Opening a device, in a runtime without the CPU's ------===//

#include "../../../lib/Runtime/CudaLoader.h"

namespace sgrad::runtime {

Ref<Device> Device::open(const DeviceOptions &options) {
  if (options.kind != DeviceKind::CUDA)
    fail("this build of SparseGrad has only the CUDA device");
  return openCudaDevice(options);
}

} // namespace sgrad::runtime
