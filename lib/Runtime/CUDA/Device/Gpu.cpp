//===- Gpu.cpp - What all streams of one GPU share ------------------------===//

#include "Gpu.h"

namespace sgrad::runtime::cuda {

void check(cudaError_t status, const char *action) {
  if (status == cudaSuccess)
    return;
  // Clears the error, or CUB would report it again as its own.
  static_cast<void>(cudaGetLastError());
  fail("CUDA cannot ", action, ": ", cudaGetErrorString(status));
}

/// Whether this thread has used a GPU. Only the driver can tell.
static bool hasContext() {
  static const auto getContext = [] {
    void *function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &function, 12000,
                                           cudaEnableDefault, nullptr),
          "reach its driver");
    return reinterpret_cast<int (*)(void **)>(function);
  }();
  void *context = nullptr;
  return getContext(&context) == 0 && context;
}

static int getCurrentOrdinal() {
  int ordinal = 0;
  check(cudaGetDevice(&ordinal), "find the current GPU");
  return ordinal;
}

Gpu::Selection::Selection(Gpu &gpu) : gpu(gpu) {
  int current = getCurrentOrdinal();
  if (current == gpu.ordinal)
    return;
  // Selecting GPU 0 again on a fresh thread would make a context there.
  if (hasContext())
    previous = current;
  check(cudaSetDevice(gpu.ordinal), "select the GPU");
}

Gpu::Selection::~Selection() {
  if (previous >= 0)
    gpu.postponeFailure(
        [&] { check(cudaSetDevice(previous), "restore the current GPU"); });
}

Gpu::Gpu(int ordinal) : ordinal(ordinal) {
  auto getAttribute = [&](cudaDeviceAttr attribute) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, attribute, ordinal),
          "describe the GPU");
    return value;
  };
  if (int major = getAttribute(cudaDevAttrComputeCapabilityMajor); major < 8)
    fail("GPU ", ordinal, " has compute capability ", major, ".",
         getAttribute(cudaDevAttrComputeCapabilityMinor),
         ", but SparseGrad needs 8.0 or later");
  cacheBytes = getAttribute(cudaDevAttrL2CacheSize);

  Selection selection(*this);
  size_t freeBytes = 0;
  check(cudaMemGetInfo(&freeBytes, &memoryBytes), "describe the GPU");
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

Gpu &Gpu::get(int ordinal) {
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0)
    fail("no CUDA device is available: this needs an NVIDIA GPU and its driver "
         "(CUDA says: ",
         cudaGetErrorString(status), ")");
  if (ordinal == -1)
    ordinal = getCurrentOrdinal();
  if (ordinal < 0 || ordinal >= count)
    fail("there is no GPU ", ordinal, ": CUDA finds ", count);
  static const Memoizing &gpus = *new Memoizing;
  return *gpus.memoize<Gpu *>({ordinal}, [&] { return new Gpu(ordinal); });
}

} // namespace sgrad::runtime::cuda
