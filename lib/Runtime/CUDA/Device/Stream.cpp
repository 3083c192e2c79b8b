//===- Stream.cpp - Ordered work and memory on the GPU --------------------===//

#include "Stream.h"
#include "Captures.h"
#include "CudaDevice.h"

#include <algorithm>

namespace sgrad::runtime::cuda {

static bool isBeingCaptured(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &status), "ask about a stream");
  return status != cudaStreamCaptureStatusNone;
}

Stream::Turn::Turn(Gpu &gpu, const cudaStream_t &stream)
    : lock(gpu.mutex), selection(gpu), handle(stream),
      capturing(isBeingCaptured(handle)), amidCapture(capturing) {
  // No event may cross the border of a graph. Whoever captures one has waited
  // for the work before it.
  if (!capturing && gpu.lastStream != handle) {
    amidCapture = isBeingCaptured(gpu.lastStream);
    if (amidCapture)
      return;
    check(cudaEventRecord(gpu.handover, gpu.lastStream), "record an event");
    check(cudaStreamWaitEvent(handle, gpu.handover, 0), "order two streams");
  }
  gpu.lastStream = handle;
  for (; !capturing && !gpu.postponedFrees.empty();
       gpu.postponedFrees.pop_back())
    check(cudaFreeAsync(gpu.postponedFrees.back(), handle), "free memory");
}

/// Memory that counts towards a stream's limit for as long as it lives.
class Stream::Allocation : public Object {
public:
  enum Place { OnGpu, OnHost };

  Allocation(Stream &stream, Place place, SgradElement element,
             const Shape &shape, int64_t bytes)
      : stream(&stream), bytes(bytes) {
    std::lock_guard<std::recursive_mutex> lock(stream.gpu.mutex);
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
    } else if (!allocateOnGpu()) {
      refuse("the GPU refused them");
    }
    stream.total += bytes;
    stream.peak = std::max<int64_t>(stream.peak, stream.current += bytes);
  }

  ~Allocation() override {
    stream->current -= bytes;
    if (!hostMemory)
      stream->gpu.postponeFailure([&] { freeOnGpu(); });
  }

  void *data = nullptr;

private:
  bool allocateOnGpu() {
    Turn turn(*stream);
    if (stream->allocator) {
      lent = stream->allocator->allocate(stream->gpu.ordinal, bytes);
      lender = turn.get();
      data = lent.getData();
      return bool(lent);
    }
    belongsToGraph = turn.isCapturing();
    cudaError_t status =
        cudaMallocFromPoolAsync(&data, bytes, stream->gpu.pool, turn.get());
    if (status == cudaErrorMemoryAllocation) {
      static_cast<void>(cudaGetLastError());
      return false;
    }
    check(status, "allocate memory");
    return true;
  }

  void freeOnGpu() {
    Gpu &gpu = stream->gpu;
    Turn turn(gpu, stream->handle);
    // An allocator knows only of the stream that it gave the memory to, which
    // may be gone once the device is.
    if (lent && lender != turn.get() && !turn.isAmidCapture())
      check(cudaStreamSynchronize(turn.get()), "finish its work");
    if (lent)
      lent = {};
    else if (belongsToGraph && cudaFreeAsync(data, turn.get()) != cudaSuccess)
      // The graph has not been launched, so there is nothing to free.
      static_cast<void>(cudaGetLastError());
    else if (!belongsToGraph && turn.isAmidCapture())
      gpu.postponedFrees.push_back(data);
    else if (!belongsToGraph)
      check(cudaFreeAsync(data, turn.get()), "free memory");
  }

  Ref<Stream> stream;
  int64_t bytes;
  std::unique_ptr<char[]> hostMemory;
  /// From the stream's allocator, for use in the stream `lender`.
  Buffer lent;
  cudaStream_t lender = nullptr;
  bool belongsToGraph = false;
};

Stream::Stream(const DeviceOptions &options)
    : gpu(Gpu::get(options.ordinal)), allowsTf32(options.allowsTf32),
      handle(gpu.ownStream), allocator(options.allocator),
      limit(options.memoryLimit > 0 ? options.memoryLimit : INT64_MAX) {
  if (options.stream == cudaStreamPerThread)
    fail("a device cannot run on cudaStreamPerThread, which names another "
         "stream in each thread");
  if (options.stream)
    handle = static_cast<cudaStream_t>(options.stream);
}

void Stream::detach() noexcept {
  gpu.postponeFailure([&] {
    std::lock_guard<std::recursive_mutex> lock(gpu.mutex);
    handle = gpu.ownStream;
    Turn turn(*this);
    if (allocator || turn.isAmidCapture())
      return;
    // The pool holds on to memory until the host has seen its release.
    check(cudaStreamSynchronize(turn.get()), "finish its work");
    check(cudaMemPoolTrimTo(gpu.pool, 0), "trim the memory pool");
  });
}

bool Stream::isCapturing() const {
  Gpu::Selection selection(gpu);
  return isBeingCaptured(handle);
}

static thread_local int64_t numUncapturable = 0;

static int64_t countUncapturable(CudaDevice &, const CountUncapturableArgs &) {
  return numUncapturable;
}

static const RegisterKernels<countUncapturable> registration;

void Stream::refuseCapture(const char *action) const {
  ++numUncapturable;
  if (isCapturing())
    fail("cannot ", action,
         " while a CUDA graph is being captured; a captured "
         "step must have run once before, on the same patterns, and must not "
         "make new ones or read values on the host");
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
  refuseCapture("copy from the host");
  Turn turn(*this);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, turn.get()),
        "copy to the GPU");
  // A pinned source is read only when the copy runs.
  synchronize();
}

void Stream::copyToHost(void *to, const void *from, int64_t bytes) {
  refuseCapture("read from the GPU");
  Turn turn(*this);
  if (bytes != 0)
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, turn.get()),
          "copy from the GPU");
  synchronize();
}

void Stream::synchronize() {
  refuseCapture("wait for the GPU");
  Turn turn(*this);
  check(cudaStreamSynchronize(turn.get()), "finish its work");
  if (!gpu.postponedError.empty())
    fail(std::exchange(gpu.postponedError, {}));
}

} // namespace sgrad::runtime::cuda
