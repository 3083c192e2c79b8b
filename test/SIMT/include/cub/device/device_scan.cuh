//===- device_scan.cuh - Stands in for CUB's scan ---------------*- C++ -*-===//

#ifndef SPARSEGRAD_SIMT_CUB_DEVICE_SCAN_CUH
#define SPARSEGRAD_SIMT_CUB_DEVICE_SCAN_CUH

#include <cuda_runtime.h>
#include <utility>

// NOLINTBEGIN: the names are CUB's.
namespace cub {

struct DeviceScan {
  template <typename T>
  static cudaError_t ExclusiveSum(void *scratch, size_t &scratchBytes,
                                  const T *in, T *out, int64_t count,
                                  cudaStream_t stream) {
    if (!scratch) {
      scratchBytes = 256;
      return cudaSuccess;
    }
    simt::enqueue(stream, [=, bytes = scratchBytes] {
      std::memset(scratch, 0, bytes);
      T sum = 0;
      for (int64_t i = 0; i < count; ++i)
        out[i] = std::exchange(sum, sum + in[i]);
    });
    return cudaSuccess;
  }
};

} // namespace cub
// NOLINTEND

#endif // SPARSEGRAD_SIMT_CUB_DEVICE_SCAN_CUH
