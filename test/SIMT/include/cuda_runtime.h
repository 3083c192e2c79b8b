//===- cuda_runtime.h - CUDA for a host compiler ----------------*- C++ -*-===//
//
// Stands in for the toolkit's header, with as much of CUDA as the runtime uses.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_SIMT_CUDA_RUNTIME_H
#define SPARSEGRAD_SIMT_CUDA_RUNTIME_H

#include "Scheduler.h"

#include <cstring>
#include <math.h>
#include <tuple>
#include <utility>

// NOLINTBEGIN: the names are CUDA's.

//===-- Device code -------------------------------------------------------===//

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Only `extern` shared memory is modelled; this refuses any other.
#define __shared__ __attribute__((weak))

using dim3 = simt::Extent;
using simt::blockDim;
using simt::blockIdx;
using simt::gridDim;
using simt::threadIdx;

inline void __syncthreads() { simt::meetBlock(); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = simt::shuffle(mask, bits, lane, width);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int laneMask) {
  return __shfl_sync(mask, value, int(threadIdx.x % 32) ^ laneMask);
}

inline int __any_sync(unsigned mask, int predicate) {
  for (int distance = 1; distance < 32; distance *= 2)
    predicate |= __shfl_xor_sync(mask, predicate, distance);
  return predicate != 0;
}

inline unsigned __ballot_sync(unsigned mask, int predicate) {
  unsigned votes = unsigned(predicate != 0) << threadIdx.x % 32;
  for (int distance = 1; distance < 32; distance *= 2)
    votes |= __shfl_xor_sync(mask, votes, distance);
  return votes;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }

inline void __syncwarp() { simt::shuffle(0xFFFFFFFF, 0, 0, 32); }
inline void __threadfence_system() {}

inline float __fmul_rn(float lhs, float rhs) { return lhs * rhs; }
inline double __dmul_rn(double lhs, double rhs) { return lhs * rhs; }

inline unsigned long long atomicMin(unsigned long long *address,
                                    unsigned long long value) {
  unsigned long long old = *address;
  *address = value < old ? value : old;
  return old;
}

//===-- Host code ---------------------------------------------------------===//

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidConfiguration,
  cudaErrorInvalidPtx,
  cudaErrorSymbolNotFound,
  cudaErrorNotReady,
  cudaErrorInvalidResourceHandle,
  cudaErrorStreamCaptureUnsupported,
  cudaErrorStreamCaptureIsolation
};
enum cudaMemcpyKind {
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice
};
enum cudaDeviceAttr {
  cudaDevAttrL2CacheSize,
  cudaDevAttrComputeCapabilityMajor,
  cudaDevAttrComputeCapabilityMinor
};
enum cudaMemoryType { cudaMemoryTypeUnregistered, cudaMemoryTypeDevice };
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal };
enum cudaStreamCaptureStatus {
  cudaStreamCaptureStatusNone,
  cudaStreamCaptureStatusActive
};
enum cudaMemAllocationType { cudaMemAllocationTypePinned = 1 };
enum cudaMemLocationType { cudaMemLocationTypeDevice = 1 };
enum cudaMemPoolAttr { cudaMemPoolAttrReleaseThreshold };
enum cudaJitOption { cudaJitErrorLogBuffer, cudaJitErrorLogBufferSizeBytes };
enum cudaLibraryOption {};
enum { cudaStreamDefault, cudaStreamNonBlocking, cudaEventDisableTiming };
enum { cudaEnableDefault, cudaHostAllocPortable, cudaHostAllocMapped };
enum { cudaGraphInstantiateFlagAutoFreeOnLaunch = 1 };
enum { cudaUserObjectNoDestructorSync = 1, cudaGraphUserObjectMove = 1 };

using cudaStream_t = struct CUstream_st *;
using cudaEvent_t = struct CUevent_st *;
using cudaMemPool_t = struct CUmemPoolHandle_st *;
using cudaLibrary_t = struct CUlib_st *;
using cudaKernel_t = struct CUkern_st *;
using cudaGraph_t = struct CUgraph_st *;
using cudaUserObject_t = struct CUuserObject_st *;
using cudaGraphExec_t = cudaGraph_t;

#define cudaStreamLegacy ((cudaStream_t)0x1)
#define cudaStreamPerThread ((cudaStream_t)0x2)

struct CUmemPoolHandle_st {
  int device;
};

struct cudaPointerAttributes {
  cudaMemoryType type;
  int device;
};

struct cudaMemPoolProps {
  cudaMemAllocationType allocType;
  struct {
    cudaMemLocationType type;
    int id;
  } location;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

extern "C" {
const char *cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError();
cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaGetDevice(int *device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute,
                                   int device);
cudaError_t cudaMemGetInfo(size_t *free, size_t *total);
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function,
                                             unsigned version,
                                             unsigned long long flags, void *);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event,
                                unsigned flags);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaEventSynchronize(cudaEvent_t event);

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode);
cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                  cudaStreamCaptureStatus *status);
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     cudaStreamCaptureStatus *status,
                                     unsigned long long *id,
                                     cudaGraph_t *graph);
cudaError_t cudaUserObjectCreate(cudaUserObject_t *object, void *data,
                                 void (*destroy)(void *), unsigned references,
                                 unsigned flags);
cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph,
                                      cudaUserObject_t object,
                                      unsigned references, unsigned flags);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *ready,
                                          cudaGraph_t graph,
                                          unsigned long long flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  return cudaGraphDestroy(graph);
}

cudaError_t cudaHostAlloc(void **data, size_t bytes, unsigned flags);
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes,
                                     const void *address);
cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool,
                              const cudaMemPoolProps *properties);
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool,
                                    cudaMemPoolAttr attribute, void *value);
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t bytesToKeep);
cudaError_t cudaMallocFromPoolAsync(void **data, size_t bytes,
                                    cudaMemPool_t pool, cudaStream_t stream);
cudaError_t cudaFreeAsync(void *data, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream);
cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes,
                            cudaStream_t stream);

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code,
                                cudaJitOption *jitOptions, void **jitValues,
                                unsigned numJitOptions,
                                cudaLibraryOption *options, void **values,
                                unsigned numOptions);
cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t library,
                                 const char *name);
/// Only for a `cudaKernel_t`.
cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block,
                             void **arguments, size_t sharedBytes,
                             cudaStream_t stream);
}

namespace simt {
/// Runs `work`, which may touch device memory, in stream order.
void enqueue(cudaStream_t stream, std::function<void()> work);
/// As `enqueue`, for `work` that runs a grid, unless a GPU would refuse that.
cudaError_t enqueueGrid(const cudaLaunchConfig_t &config, size_t parameterBytes,
                        std::function<void()> work);
} // namespace simt

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config,
                               void (*kernel)(Parameters...),
                               Arguments &&...arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...),
                "a kernel's parameters are copied as bytes");
  std::tuple<Parameters...> copies(arguments...);
  return simt::enqueueGrid(*config, sizeof(copies), [=, config = *config] {
    simt::runGrid(config.gridDim.x, config.blockDim.x, config.dynamicSmemBytes,
                  [&] { std::apply(kernel, copies); });
  });
}

// NOLINTEND

#endif // SPARSEGRAD_SIMT_CUDA_RUNTIME_H
