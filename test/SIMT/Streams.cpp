//===- Streams.cpp - Stands in for the CUDA runtime -----------------------===//
//
// Work runs as late as CUDA allows: when the host waits for its stream, another
// stream's work waits for it, or its queue is full. Code that relies on any
// other order, or on host memory that has since changed, gets a wrong result.
//
//===----------------------------------------------------------------------===//

#include "Harness.h"
#include "Memory.h"

#include <cuda_runtime.h>

#include <cstdio>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
struct CUstream_st {
  std::deque<std::function<void()>> pending;
  int64_t finished = 0;
  size_t pendingBytes = 0;
  bool destroyed = false;

  int64_t getEnd() const { return finished + int64_t(pending.size()); }
  void runUntil(int64_t end) {
    for (; finished < end; ++finished) {
      pending.front()();
      pending.pop_front();
    }
  }
};

struct CUevent_st {
  cudaStream_t stream = nullptr;
  int64_t position = 0;
};

struct CUlib_st {
  simt::LoadedModule kernels;
};
// NOLINTEND(readability-identifier-naming)

namespace {

constexpr size_t kMaxPendingWork = 1024;
constexpr size_t kMaxPendingBytes = size_t(128) << 20;
constexpr size_t kMaxParameterBytes = 32764;

using Lock = std::lock_guard<std::recursive_mutex>;
std::recursive_mutex mutex;
int64_t numSynchronizations = 0;
std::string (*moduleLoader)(const char *, simt::LoadedModule &) = nullptr;

void checkStream(cudaStream_t stream) {
  if (!stream || stream->destroyed)
    simt::fault("used the default stream or a destroyed one");
}

void drain(cudaStream_t stream) {
  checkStream(stream);
  stream->pendingBytes = 0;
  if (stream->pending.empty())
    return;
  simt::DeviceAccess access;
  stream->runUntil(stream->getEnd());
}

} // namespace

void simt::setModuleLoader(std::string (*loader)(const char *,
                                                 LoadedModule &)) {
  moduleLoader = loader;
}

int64_t simt::getNumSynchronizations() {
  Lock lock(mutex);
  return numSynchronizations;
}

void simt::enqueue(cudaStream_t stream, std::function<void()> work) {
  Lock lock(mutex);
  checkStream(stream);
  stream->pending.push_back(std::move(work));
  if (stream->pending.size() >= kMaxPendingWork)
    drain(stream);
}

cudaError_t simt::enqueueKernel(const cudaLaunchConfig_t &config,
                                size_t parameterBytes,
                                std::function<void()> thread) {
  unsigned blocks = config.gridDim.x, threads = config.blockDim.x;
  if (blocks < 1 || blocks > INT32_MAX || threads < 1 || threads > 1024)
    return cudaErrorInvalidConfiguration;
  if (config.dynamicSmemBytes > kMaxSharedBytes ||
      parameterBytes > kMaxParameterBytes)
    return cudaErrorInvalidValue;
  enqueue(config.stream, [=, thread = std::move(thread)] {
    runGrid(blocks, threads, config.dynamicSmemBytes, thread);
  });
  return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error) {
  static constexpr const char *kMessages[] = {"no error",
                                              "invalid argument",
                                              "out of memory",
                                              "invalid configuration argument",
                                              "a PTX JIT compilation failed",
                                              "named symbol not found"};
  return kMessages[error];
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int *count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  return device == 0 ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute,
                                   int device) {
  // A tiny cache, so that small tests overflow it.
  *value = 64 << 10;
  return cudaSuccess;
}

//===-- Streams and events ------------------------------------------------===//

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
  // Streams are kept, to recognise a destroyed one.
  static auto &streams = *new std::deque<CUstream_st>;
  Lock lock(mutex);
  *stream = &streams.emplace_back();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  Lock lock(mutex);
  checkStream(stream);
  stream->destroyed = true;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Lock lock(mutex);
  ++numSynchronizations;
  drain(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event,
                                unsigned flags) {
  Lock lock(mutex);
  if (event->stream)
    simt::enqueue(stream, [recorded = *event] {
      recorded.stream->runUntil(recorded.position);
    });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  Lock lock(mutex);
  checkStream(stream);
  *event = {stream, stream->getEnd()};
  return cudaSuccess;
}

//===-- Memory ------------------------------------------------------------===//

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool,
                              const cudaMemPoolProps *properties) {
  *pool = nullptr;
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool,
                                    cudaMemPoolAttr attribute, void *value) {
  return cudaSuccess;
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t bytesToKeep) {
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void **data, size_t bytes,
                                    cudaMemPool_t pool, cudaStream_t stream) {
  Lock lock(mutex);
  checkStream(stream);
  if (bytes == 0)
    return cudaErrorInvalidValue;
  if (stream->pendingBytes > kMaxPendingBytes)
    drain(stream);
  *data = simt::reserve(bytes);
  if (!*data)
    return cudaErrorMemoryAllocation;
  stream->pendingBytes += bytes;
  simt::enqueue(stream, [data = *data] { simt::commit(data); });
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void *data, cudaStream_t stream) {
  simt::enqueue(stream, [=] { simt::release(data); });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream) {
  if (simt::isDeviceAddress(to) == (kind == cudaMemcpyDeviceToHost) ||
      simt::isDeviceAddress(from) == (kind == cudaMemcpyHostToDevice))
    return cudaErrorInvalidValue;
  simt::enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes,
                            cudaStream_t stream) {
  if (!simt::isDeviceAddress(to))
    return cudaErrorInvalidValue;
  simt::enqueue(stream, [=] { std::memset(to, value, bytes); });
  return cudaSuccess;
}

//===-- Generated kernels -------------------------------------------------===//

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code,
                                cudaJitOption *jitOptions, void **jitValues,
                                unsigned numJitOptions,
                                cudaLibraryOption *options, void **values,
                                unsigned numOptions) {
  Lock lock(mutex);
  auto loaded = std::make_unique<CUlib_st>();
  std::string error =
      moduleLoader
          ? moduleLoader(static_cast<const char *>(code), loaded->kernels)
          : "this program cannot load generated kernels";
  if (error.empty()) {
    *library = loaded.release();
    return cudaSuccess;
  }
  std::map<cudaJitOption, void *> given;
  for (unsigned i = 0; i < numJitOptions; ++i)
    given[jitOptions[i]] = jitValues[i];
  std::snprintf(static_cast<char *>(given[cudaJitErrorLogBuffer]),
                uintptr_t(given[cudaJitErrorLogBufferSizeBytes]), "%s",
                error.c_str());
  return cudaErrorInvalidPtx;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t library,
                                 const char *name) {
  auto found = library->kernels.find(name);
  if (found == library->kernels.end())
    return cudaErrorSymbolNotFound;
  *kernel = reinterpret_cast<cudaKernel_t>(&found->second);
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block,
                             void **arguments, size_t sharedBytes,
                             cudaStream_t stream) {
  const auto *loaded = static_cast<const simt::LoadedKernel *>(kernel);
  std::vector<int64_t> slots(loaded->numParameters);
  for (size_t i = 0; i < slots.size(); ++i)
    slots[i] = *static_cast<const int64_t *>(arguments[i]);
  return simt::enqueueKernel({grid, block, sharedBytes, stream},
                             slots.size() * sizeof(int64_t),
                             [=] { loaded->run(slots.data()); });
}
