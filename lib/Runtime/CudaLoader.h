//===- CudaLoader.h - Loads the CUDA device on first use --------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDALOADER_H
#define SPARSEGRAD_RUNTIME_CUDALOADER_H

#include "SparseGrad/Runtime/Device.h"

namespace sgrad::runtime {

/// Takes the device that the program links, if any, or else the library that
/// lies beside the runtime's.
Ref<Device> openCudaDevice(const DeviceOptions &options);

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_CUDALOADER_H
