//===- Pools.cpp - Stands in for CUDA's calls on memory -------------------===//

#include "Memory.h"
#include "Streams.h"

#include <map>

using namespace simt;

static constexpr size_t kMaxPendingBytes = size_t(128) << 20;

/// What graphs have allocated, and whether their graph has run.
static std::map<void *, bool> &graphAllocations = *new std::map<void *, bool>;

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool,
                              const cudaMemPoolProps *properties) {
  *pool = new CUmemPoolHandle_st{properties->location.id};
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
                                    cudaMemPool_t pool, cudaStream_t handle) {
  Lock lock(mutex);
  CUstream_st &stream = getStream(handle);
  if (bytes == 0)
    return cudaErrorInvalidValue;
  if (stream.pendingBytes > kMaxPendingBytes)
    drain(stream);
  *data = reserve(bytes, pool->device);
  if (!*data)
    return cudaErrorMemoryAllocation;
  stream.pendingBytes += bytes;
  bool isNode = stream.graph;
  if (isNode) {
    stream.graph->allocations.insert(*data);
    graphAllocations[*data] = false;
  }
  post(stream, [isNode, data = *data] {
    commit(data);
    if (isNode)
      graphAllocations.at(data) = true;
  });
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void *data, cudaStream_t handle) {
  Lock lock(mutex);
  CUstream_st &stream = getStream(handle);
  if (stream.graph) {
    // It keeps its address for the next launch, which finds it poisoned.
    post(stream, [=] { commit(data); });
    return stream.graph->allocations.count(data) ? cudaSuccess
                                                 : cudaErrorInvalidValue;
  }
  post(stream, [=] {
    auto node = graphAllocations.extract(data);
    if (!node || node.mapped())
      release(data);
  });
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **data, size_t bytes, unsigned flags) {
  *data = new char[bytes];
  poison(*data, bytes);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes,
                                     const void *address) {
  Lock lock(mutex);
  int device = findDevice(address);
  *attributes = {device < 0 ? cudaMemoryTypeUnregistered : cudaMemoryTypeDevice,
                 device};
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream) {
  if (!sharesHostMemory &&
      (isDeviceAddress(to) == (kind == cudaMemcpyDeviceToHost) ||
       isDeviceAddress(from) == (kind == cudaMemcpyHostToDevice)))
    return cudaErrorInvalidValue;
  Lock lock(mutex);
  auto copy = [=] {
    expose(from);
    std::memcpy(to, from, bytes);
  };
  if (kind == cudaMemcpyDeviceToDevice)
    enqueue(stream, copy);
  else
    post(getStream(stream), copy);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes,
                            cudaStream_t stream) {
  if (!sharesHostMemory && !isDeviceAddress(to))
    return cudaErrorInvalidValue;
  enqueue(stream, [=] { std::memset(to, value, bytes); });
  return cudaSuccess;
}
