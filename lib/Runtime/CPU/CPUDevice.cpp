//===- CPUDevice.cpp - The host as a device -------------------------------===//

#include "CPU/CPUDevice.h"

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
  parallelFor(tasks, work, [&](int64_t begin, int64_t end) {
    kernel.run(slots, begin, end);
  });
}

} // namespace sgrad::runtime::cpu
