//===- CPUDevice.cpp - The host as a device -------------------------------===//

#include "CPUDevice.h"

#include "SparseGrad/Runtime/Kernels/Edges.h"

#include <algorithm>
#include <cstring>
#include <omp.h>

namespace sgrad::runtime::cpu {

/// How many bytes move in the time of one scalar operation.
static constexpr double kBytesPerOperation = 4;

CPUDevice::CPUDevice(const DeviceOptions &options)
    : Device(options), pool(makeRef<MemoryPool>(options.memoryLimit)) {}

CPUDevice::~CPUDevice() { pool->close(); }

int CPUDevice::getNumThreads() const {
  return getOptions().threads ? getOptions().threads : omp_get_max_threads();
}

Buffer CPUDevice::allocate(SgradElement element, const Shape &shape) {
  return pool->allocate(element, shape);
}

Buffer CPUDevice::allocateZeros(SgradElement element, const Shape &shape) {
  Buffer buffer = allocate(element, shape);
  int64_t bytes = buffer.getBytes();
  parallelFor(bytes, bytes / kBytesPerOperation,
              [&](int64_t begin, int64_t end) {
                std::memset(buffer.getData<char>() + begin, 0, end - begin);
              });
  return buffer;
}

MemoryUse CPUDevice::getMemoryUse() const { return pool->getUse(); }

void CPUDevice::copyFromHost(void *to, const void *from, int64_t bytes) {
  copy(to, from, bytes);
}

void CPUDevice::copyToHost(void *to, const void *from, int64_t bytes) {
  copy(to, from, bytes);
}

void CPUDevice::copy(void *to, const void *from, int64_t bytes) {
  parallelFor(
      bytes, bytes / kBytesPerOperation, [&](int64_t begin, int64_t end) {
        std::memcpy(static_cast<char *>(to) + begin,
                    static_cast<const char *>(from) + begin, end - begin);
      });
}

void CPUDevice::launch(const SgradKernel &kernel, int64_t tasks, int64_t work,
                       const int64_t *slots, int64_t numSlots) {
  if (!kernel.run)
    fail("this function was compiled for a GPU, but is called on the CPU");
  // A function's vector and scalar forms round differently, so where a loop's
  // scalar remainder falls must depend on the sizes alone.
  constexpr int64_t kWorkPerBlock = 1 << 15, kMaxBlocks = 1024, kVector = 64;
  int64_t block = std::max<int64_t>(
      1, divideCeil(tasks,
                    std::clamp<int64_t>(work / kWorkPerBlock, 1, kMaxBlocks)));
  if (block > kVector)
    block = divideCeil(block, kVector) * kVector;
  parallelFor(divideCeil(tasks, block), work, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      kernel.run(slots, i * block, std::min(tasks, (i + 1) * block));
  });
}

static int64_t memoryLimit(CPUDevice &device, const MemoryLimitArgs &) {
  return device.getMemoryLimit();
}

static const RegisterKernels<memoryLimit> registration;

} // namespace sgrad::runtime::cpu
