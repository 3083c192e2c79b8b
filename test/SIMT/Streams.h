//===- Streams.h - What the stand-ins for CUDA's calls share ----*- C++ -*-===//

#ifndef SPARSEGRAD_SIMT_STREAMS_H
#define SPARSEGRAD_SIMT_STREAMS_H

#include <cuda_runtime.h>

#include <deque>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
struct CUuserObject_st {
  std::shared_ptr<void> data;
};

struct CUgraph_st {
  std::vector<std::function<void()>> nodes;
  std::set<void *> allocations;
  std::vector<CUuserObject_st> objects;
};

struct CUstream_st {
  int device = 0;
  /// Whether it is in order with its device's legacy stream.
  bool blocking = false;
  bool destroyed = false;
  std::deque<std::function<void()>> pending;
  int64_t finished = 0;
  size_t pendingBytes = 0;
  /// While it is being captured.
  cudaGraph_t graph = nullptr;

  int64_t getEnd() const { return finished + int64_t(pending.size()); }
  void runUntil(int64_t end) {
    for (; finished < end; ++finished) {
      pending.front()();
      pending.pop_front();
    }
  }
};
// NOLINTEND(readability-identifier-naming)

namespace simt {

using Lock = std::lock_guard<std::recursive_mutex>;
/// Guards all of the harness.
extern std::recursive_mutex mutex;
/// See `simtShareHostMemory`.
extern bool sharesHostMemory;

/// The stream that `handle` stands for on the current device.
CUstream_st &getStream(cudaStream_t handle);
/// As `enqueue`, for what is no launch.
void post(CUstream_st &stream, std::function<void()> work);
void drain(CUstream_st &stream);

} // namespace simt

#endif // SPARSEGRAD_SIMT_STREAMS_H
