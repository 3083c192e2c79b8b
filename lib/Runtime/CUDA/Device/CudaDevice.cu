//===- CudaDevice.cu - The device's life and its memory -------------------===//

#include "CUDA/Patterns/CudaPattern.cuh"
#include "CudaDevice.h"
#include "GraphHolds.h"

#include "SparseGrad/Runtime/Kernels/Edges.h"

#include <cstring>

namespace sgrad::runtime::cuda {

static DeviceOptions withOrdinal(DeviceOptions options) {
  options.ordinal = Gpu::get(options.ordinal).ordinal;
  return options;
}

CudaDevice::CudaDevice(const DeviceOptions &options)
    : Device(withOrdinal(options)), stream(makeRef<Stream>(getOptions())) {}

CudaDevice::~CudaDevice() { stream->detach(); }

Buffer CudaDevice::allocate(SgradElement element, const Shape &shape) {
  return stream->allocate(element, shape);
}

Buffer CudaDevice::allocateOnHost(int64_t bytes) {
  return stream->allocateOnHost(bytes);
}

MemoryUse CudaDevice::getMemoryUse() const { return stream->getMemoryUse(); }

namespace {
/// Travels as a kernel's parameter, so that the host need not wait.
struct Parcel {
  unsigned char bytes[2048];
};

__global__ void __launch_bounds__(kBlockSize)
    unpackKernel(const __grid_constant__ Parcel parcel, unsigned char *to,
                 int bytes) {
  for (int i = int(threadIdx.x); i < bytes; i += kBlockSize)
    to[i] = parcel.bytes[i];
}
} // namespace

void CudaDevice::copyFromHost(void *to, const void *from, int64_t bytes) {
  if (bytes == 0 || bytes > int64_t(sizeof(Parcel)))
    return stream->copyFromHost(to, from, bytes);
  Parcel parcel = {};
  std::memcpy(parcel.bytes, from, bytes);
  cuda::launch(*stream, 1, unpackKernel, parcel,
               static_cast<unsigned char *>(to), int(bytes));
}

void CudaDevice::copyToHost(void *to, const void *from, int64_t bytes) {
  stream->copyToHost(to, from, bytes);
  reportLateChecks();
}

void CudaDevice::copy(void *to, const void *from, int64_t bytes) {
  stream->copy(to, from, bytes);
}

void CudaDevice::synchronize() {
  try {
    stream->synchronize();
  } catch (const Error &) {
    // CUDA only knows that an assertion has failed.
    reportLateChecks();
    throw;
  }
  reportLateChecks();
  releaseGraphHolds();
}

void CudaDevice::checkPlace(const Buffer &values,
                            const Pattern *pattern) const {
  for (const Buffer &buffer :
       {values, pattern ? getList(*pattern) : Buffer()}) {
    if (!buffer || buffer.getNumElements() == 0)
      continue;
    Gpu::Selection selection(stream->gpu);
    cudaPointerAttributes place = {};
    check(cudaPointerGetAttributes(&place, buffer.getData()),
          "locate a tensor");
    if (place.type == cudaMemoryTypeDevice &&
        place.device != stream->gpu.ordinal)
      fail("a tensor is on GPU ", place.device, ", but is used on GPU ",
           stream->gpu.ordinal);
  }
}

static int64_t memoryLimit(CudaDevice &device, const MemoryLimitArgs &) {
  int64_t limit = device.getOptions().memoryLimit;
  auto all = int64_t(device.getStream().gpu.memoryBytes);
  return limit > 0 ? least(limit, all) : all;
}

static const RegisterKernels<memoryLimit> registration;

} // namespace sgrad::runtime::cuda

sgrad::runtime::Device *
sgradOpenCudaDevice(const sgrad::runtime::DeviceOptions *options) {
  return new sgrad::runtime::cuda::CudaDevice(*options);
}
