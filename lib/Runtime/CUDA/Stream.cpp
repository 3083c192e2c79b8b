//===- Stream.cpp - Ordered work and memory on the GPU --------------------===//

#include "Stream.h"

#include <algorithm>

namespace sgrad::runtime::cuda {
namespace {

/// What all streams share. The GPU is the one that was current at first use.
struct Gpu {
  Gpu();

  int ordinal = 0, cacheBytes = 0;
  cudaStream_t ownStream = nullptr;
  cudaMemPool_t pool = nullptr;
  cudaEvent_t handover = nullptr;

  std::recursive_mutex mutex;
  /// The stream that holds the latest work.
  cudaStream_t lastStream = nullptr;
  /// A failure inside a destructor, which the next synchronisation reports.
  std::string postponedError;
};

Gpu::Gpu() {
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0)
    fail("no CUDA device is available: this needs an NVIDIA GPU and its driver "
         "(CUDA says: ",
         cudaGetErrorString(status), ")");
  check(cudaGetDevice(&ordinal), "find the current GPU");
  check(cudaDeviceGetAttribute(&cacheBytes, cudaDevAttrL2CacheSize, ordinal),
        "find the size of the cache");
  // A blocking stream is also in order with the caller's default stream.
  check(cudaStreamCreateWithFlags(&ownStream, cudaStreamDefault),
        "create a stream");
  check(cudaEventCreateWithFlags(&handover, cudaEventDisableTiming),
        "create an event");
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = ordinal;
  check(cudaMemPoolCreate(&pool, &properties), "create a memory pool");
  // Otherwise each synchronisation would hand the free memory back.
  uint64_t keep = UINT64_MAX;
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep),
        "configure the memory pool");
  lastStream = ownStream;
}

/// Never destroyed, as buffers may be freed while the process exits.
Gpu &getGpu() {
  static Gpu &gpu = *new Gpu;
  return gpu;
}

template <typename Fn>
void postponeFailure(Fn &&fn) noexcept {
  try {
    fn();
  } catch (const std::exception &error) {
    std::lock_guard<std::recursive_mutex> lock(getGpu().mutex);
    getGpu().postponedError = error.what();
  }
}

} // namespace

void check(cudaError_t status, const char *action) {
  if (status == cudaSuccess)
    return;
  // Clears the error, or CUB would report it again as its own.
  static_cast<void>(cudaGetLastError());
  fail("CUDA cannot ", action, ": ", cudaGetErrorString(status));
}

// The cache has two partitions, and each keeps a copy of what both read.
int64_t getCacheBytes() { return getGpu().cacheBytes / 2; }

Stream::Turn::Selection::Selection() {
  check(cudaGetDevice(&previous), "find the current GPU");
  if (previous != getGpu().ordinal)
    check(cudaSetDevice(getGpu().ordinal), "select the GPU");
}

Stream::Turn::Selection::~Selection() {
  postponeFailure([&] {
    if (previous != getGpu().ordinal)
      check(cudaSetDevice(previous), "restore the current GPU");
  });
}

Stream::Turn::Turn(const Stream &stream)
    : lock(getGpu().mutex), handle(stream.handle) {
  Gpu &gpu = getGpu();
  if (gpu.lastStream == handle)
    return;
  check(cudaEventRecord(gpu.handover, gpu.lastStream), "record an event");
  check(cudaStreamWaitEvent(handle, gpu.handover, 0), "order two streams");
  gpu.lastStream = handle;
}

/// Memory that counts towards a stream's limit for as long as it lives.
class Stream::Allocation : public Object {
public:
  enum Place { OnGpu, OnHost };

  Allocation(Stream &stream, Place place, SgradElement element,
             const Shape &shape, int64_t bytes)
      : stream(&stream), bytes(bytes) {
    std::lock_guard<std::recursive_mutex> lock(getGpu().mutex);
    auto refuse = [&](const std::string &reason) {
      fail("out of memory: ", formatShape(shape), " elements of ",
           getElementName(element), " need ", bytes, " bytes, but ", reason,
           ", with ", stream.current.load(), " bytes in use");
    };
    if (bytes > stream.limit - stream.current)
      refuse("the memory limit is " + std::to_string(stream.limit) + " bytes");
    if (place == OnHost) {
      hostMemory = std::make_unique<char[]>(bytes);
      data = hostMemory.get();
    } else {
      Turn turn(stream);
      cudaError_t status =
          cudaMallocFromPoolAsync(&data, bytes, getGpu().pool, turn.get());
      if (status == cudaErrorMemoryAllocation) {
        static_cast<void>(cudaGetLastError());
        refuse("the GPU refused them");
      }
      check(status, "allocate memory");
    }
    stream.total += bytes;
    stream.peak = std::max<int64_t>(stream.peak, stream.current += bytes);
  }

  ~Allocation() override {
    stream->current -= bytes;
    if (!hostMemory)
      postponeFailure([&] {
        Turn turn(*stream);
        check(cudaFreeAsync(data, turn.get()), "free memory");
      });
  }

  void *data = nullptr;

private:
  Ref<Stream> stream;
  int64_t bytes;
  std::unique_ptr<char[]> hostMemory;
};

Stream::Stream(const DeviceOptions &options)
    : handle(getGpu().ownStream),
      limit(options.memoryLimit > 0 ? options.memoryLimit : INT64_MAX) {
  if (options.stream == cudaStreamPerThread)
    fail("a device cannot run on cudaStreamPerThread, which names another "
         "stream in each thread");
  if (options.stream)
    handle = static_cast<cudaStream_t>(options.stream);
}

void Stream::detach() noexcept {
  postponeFailure([&] {
    Gpu &gpu = getGpu();
    std::lock_guard<std::recursive_mutex> lock(gpu.mutex);
    handle = gpu.ownStream;
    Turn turn(*this);
    check(cudaMemPoolTrimTo(gpu.pool, 0), "trim the memory pool");
  });
}

Buffer Stream::allocate(SgradElement element, const Shape &shape) {
  int64_t bytes =
      checkedProduct(getNumElements(shape), getElementBytes(element));
  if (bytes == 0)
    return {makeRef<Object>(), nullptr, element, shape};
  Ref<Allocation> allocation =
      makeRef<Allocation>(*this, Allocation::OnGpu, element, shape, bytes);
  return {allocation, allocation->data, element, shape};
}

Buffer Stream::allocateOnHost(int64_t bytes) {
  auto allocation = makeRef<Allocation>(*this, Allocation::OnHost, SGRAD_I8,
                                        Shape{bytes}, bytes);
  return {allocation, allocation->data, SGRAD_I8, {bytes}};
}

Buffer Stream::allocateFilled(SgradElement element, const Shape &shape,
                              int byte) {
  Buffer buffer = allocate(element, shape);
  if (int64_t bytes = buffer.getBytes()) {
    Turn turn(*this);
    check(cudaMemsetAsync(buffer.getData(), byte, bytes, turn.get()),
          "fill memory");
  }
  return buffer;
}

int64_t Stream::getScratchBytes() const {
  return std::min(int64_t(128) << 20, limit / 8);
}

void Stream::copy(void *to, const void *from, int64_t bytes) {
  if (bytes == 0 || to == from)
    return;
  Turn turn(*this);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, turn.get()),
        "copy memory");
}

void Stream::copyFromHost(void *to, const void *from, int64_t bytes) {
  if (bytes == 0)
    return;
  Turn turn(*this);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, turn.get()),
        "copy to the GPU");
  // A pinned source is read only when the copy runs.
  synchronize();
}

void Stream::copyToHost(void *to, const void *from, int64_t bytes) {
  Turn turn(*this);
  if (bytes != 0)
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, turn.get()),
          "copy from the GPU");
  synchronize();
}

void Stream::synchronize() {
  Turn turn(*this);
  check(cudaStreamSynchronize(turn.get()), "finish its work");
  if (!getGpu().postponedError.empty())
    fail(std::exchange(getGpu().postponedError, {}));
}

} // namespace sgrad::runtime::cuda
