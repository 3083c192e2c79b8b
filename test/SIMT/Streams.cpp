//===- Streams.cpp - Stands in for CUDA's devices, streams and graphs -----===//
//
// Work runs as late as CUDA allows: when the host waits for its stream, another
// stream's work waits for it, or its queue is full. Code that relies on any
// other order, or on host memory that has since changed, gets a wrong result.
//
//===----------------------------------------------------------------------===//

#include "Streams.h"
#include "Harness.h"
#include "Memory.h"

#include <cstdio>
#include <cstdlib>

using namespace simt;

// NOLINTNEXTLINE(readability-identifier-naming): the name is CUDA's.
struct CUevent_st {
  int device = 0;
  CUstream_st *stream = nullptr;
  int64_t position = 0;
  /// That which was being captured when it was recorded.
  cudaGraph_t graph = nullptr;
};

std::recursive_mutex simt::mutex;
bool simt::sharesHostMemory = false;

namespace {

/// The last is too old for the runtime.
constexpr int kComputeCapabilities[] = {9, 8, 7};
constexpr int kNumDevices = std::size(kComputeCapabilities);
constexpr size_t kMaxPendingWork = 1024;
constexpr size_t kMaxParameterBytes = 32764;

thread_local int currentDevice = 0;
thread_local bool hasContext = false;
int64_t numSynchronizations = 0, numLaunches = 0;
int64_t numSelections[kNumDevices] = {};

/// Kept, to recognise a destroyed one. The legacy streams come first.
std::deque<CUstream_st> &streams = *[] {
  auto *legacy = new std::deque<CUstream_st>(kNumDevices);
  for (int device = 0; device < kNumDevices; ++device)
    (*legacy)[device].device = device;
  return legacy;
}();

void trace(const char *event, int64_t threads = 0) {
  static FILE *file = [] {
    const char *path = std::getenv("SGRAD_SIMT_TRACE");
    return path ? std::fopen(path, "w") : nullptr;
  }();
  if (file)
    std::fprintf(file, "%s %lld\n", event, static_cast<long long>(threads));
}

void waitFor(CUstream_st &waiter, CUstream_st &other, int64_t position) {
  if (position > other.finished)
    waiter.pending.emplace_back(
        [&other, position] { other.runUntil(position); });
}

void launch(cudaStream_t handle, int64_t threads, std::function<void()> work) {
  Lock lock(mutex);
  CUstream_st &stream = getStream(handle);
  if (stream.device != currentDevice)
    fault("launched in a stream of another GPU than the current one");
  ++numLaunches;
  trace("launch", threads);
  post(stream, std::move(work));
}

void countWait() {
  ++numSynchronizations;
  trace("wait");
}

int getContext(void **context) {
  *context = hasContext ? &hasContext : nullptr;
  return 0;
}

} // namespace

CUstream_st &simt::getStream(cudaStream_t handle) {
  hasContext = true;
  if (handle == cudaStreamLegacy)
    return streams[currentDevice];
  if (!handle || handle->destroyed)
    fault("used the default stream or a destroyed one");
  return *handle;
}

void simt::drain(CUstream_st &stream) {
  stream.pendingBytes = 0;
  if (stream.pending.empty())
    return;
  DeviceAccess access(stream.device);
  stream.runUntil(stream.getEnd());
}

void simt::post(CUstream_st &stream, std::function<void()> work) {
  if (stream.graph)
    return stream.graph->nodes.push_back(std::move(work));
  CUstream_st &legacy = streams[stream.device];
  if (stream.blocking)
    waitFor(stream, legacy, legacy.getEnd());
  for (size_t i = 0; &stream == &legacy && i < streams.size(); ++i)
    if (streams[i].blocking && streams[i].device == stream.device)
      waitFor(legacy, streams[i], streams[i].getEnd());
  stream.pending.push_back(std::move(work));
  if (sharesHostMemory || stream.pending.size() >= kMaxPendingWork)
    drain(stream);
}

void simt::enqueue(cudaStream_t stream, std::function<void()> work) {
  launch(stream, 0, std::move(work));
}

cudaError_t simt::enqueueGrid(const cudaLaunchConfig_t &config,
                              size_t parameterBytes,
                              std::function<void()> work) {
  unsigned blocks = config.gridDim.x, threads = config.blockDim.x;
  if (blocks < 1 || blocks > INT32_MAX || threads < 1 || threads > 1024)
    return cudaErrorInvalidConfiguration;
  if (config.dynamicSmemBytes > kMaxSharedBytes ||
      parameterBytes > kMaxParameterBytes)
    return cudaErrorInvalidValue;
  launch(config.stream, int64_t(blocks) * threads, std::move(work));
  return cudaSuccess;
}

int64_t simtCountWaits() { return numSynchronizations; }
int64_t simtCountLaunches() { return numLaunches; }
int64_t simtCountSelections(int device) { return numSelections[device]; }
void simtShareHostMemory(bool shares) { sharesHostMemory = shares; }

const char *cudaGetErrorString(cudaError_t error) {
  static constexpr const char *kMessages[] = {
      "no error",
      "invalid argument",
      "out of memory",
      "invalid configuration argument",
      "a PTX JIT compilation failed",
      "named symbol not found",
      "device not ready",
      "invalid resource handle",
      "operation not permitted when stream is capturing",
      "dependency created on uncaptured work in another stream"};
  return kMessages[error];
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

//===-- Devices -----------------------------------------------------------===//

cudaError_t cudaGetDeviceCount(int *count) {
  *count = kNumDevices;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
  *device = currentDevice;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kNumDevices)
    return cudaErrorInvalidValue;
  Lock lock(mutex);
  ++numSelections[currentDevice = device];
  hasContext = true;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute,
                                   int device) {
  // A tiny cache, so that small tests overflow it.
  *value = attribute == cudaDevAttrL2CacheSize ? 64 << 10
           : attribute == cudaDevAttrComputeCapabilityMajor
               ? kComputeCapabilities[device]
               : 0;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  *free = *total = size_t(16) << 30;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function,
                                             unsigned version,
                                             unsigned long long flags, void *) {
  *function = reinterpret_cast<void *>(getContext);
  return std::strcmp(name, "cuCtxGetCurrent") ? cudaErrorSymbolNotFound
                                              : cudaSuccess;
}

//===-- Streams and events ------------------------------------------------===//

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
  Lock lock(mutex);
  *stream = &streams.emplace_back();
  (*stream)->device = currentDevice;
  (*stream)->blocking = flags != cudaStreamNonBlocking;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  Lock lock(mutex);
  getStream(stream).destroyed = true;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  Lock lock(mutex);
  CUstream_st &stream = getStream(handle);
  if (stream.graph)
    return cudaErrorStreamCaptureUnsupported;
  countWait();
  drain(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event,
                                unsigned flags) {
  Lock lock(mutex);
  CUstream_st &stream = getStream(handle);
  if (event->graph != stream.graph)
    return cudaErrorStreamCaptureIsolation;
  if (event->stream && !stream.graph)
    waitFor(stream, *event->stream, event->position);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  *event = new CUevent_st{currentDevice};
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  Lock lock(mutex);
  CUstream_st &stream = getStream(handle);
  if (stream.device != event->device)
    return cudaErrorInvalidResourceHandle;
  *event = {event->device, &stream, stream.getEnd(), stream.graph};
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  Lock lock(mutex);
  if (event->graph)
    return cudaErrorStreamCaptureUnsupported;
  // Work that has run at once would not have on a GPU, so its wait must count.
  return event->stream &&
                 (sharesHostMemory || event->stream->finished < event->position)
             ? cudaErrorNotReady
             : cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Lock lock(mutex);
  if (cudaError_t status = cudaEventQuery(event); status != cudaErrorNotReady)
    return status;
  countWait();
  DeviceAccess access(event->device);
  event->stream->runUntil(event->position);
  return cudaSuccess;
}

//===-- Graphs ------------------------------------------------------------===//

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  Lock lock(mutex);
  getStream(stream).graph = new CUgraph_st;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                  cudaStreamCaptureStatus *status) {
  Lock lock(mutex);
  *status = getStream(stream).graph ? cudaStreamCaptureStatusActive
                                    : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     cudaStreamCaptureStatus *status,
                                     unsigned long long *id,
                                     cudaGraph_t *graph) {
  Lock lock(mutex);
  *graph = getStream(stream).graph;
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t *object, void *data,
                                 void (*destroy)(void *), unsigned references,
                                 unsigned flags) {
  *object = new CUuserObject_st{{data, destroy}};
  return cudaSuccess;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph,
                                      cudaUserObject_t object,
                                      unsigned references, unsigned flags) {
  graph->objects.push_back(*std::unique_ptr<CUuserObject_st>(object));
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
  Lock lock(mutex);
  *graph = std::exchange(getStream(stream).graph, nullptr);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *ready,
                                          cudaGraph_t graph,
                                          unsigned long long flags) {
  *ready = new CUgraph_st(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  enqueue(stream, [launched = *graph] {
    for (const std::function<void()> &node : launched.nodes)
      node();
  });
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}
