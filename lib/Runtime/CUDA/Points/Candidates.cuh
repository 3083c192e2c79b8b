//===- Candidates.cuh - Distances in a warp ---------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_POINTS_CANDIDATES_CUH
#define SPARSEGRAD_RUNTIME_CUDA_POINTS_CANDIDATES_CUH

#include "CUDA/Device/Launch.cuh"
#include "Points.h"

namespace sgrad::runtime::cuda {

/// Rounded, so that it is not fused with an addition.
__device__ __forceinline__ float square(float x) { return __fmul_rn(x, x); }
__device__ __forceinline__ double square(double x) { return __dmul_rn(x, x); }

/// After every point.
template <typename T>
__device__ __forceinline__ Candidate<T> getNone() {
  return {T(INFINITY), INT32_MAX};
}

/// Gives each lane the least of the warp's candidates, of which none is NaN.
template <typename T>
__device__ __forceinline__ Candidate<T> findLeast(Candidate<T> own) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2)
    own = least(own, {__shfl_xor_sync(kWholeWarp, own.distance, distance),
                      __shfl_xor_sync(kWholeWarp, own.index, distance)});
  return own;
}

/// A NaN counts as infinite, since its check may not have been reported yet.
template <typename T>
__device__ __forceinline__ Candidate<T> makeCandidate(T distance,
                                                      int32_t index) {
  return {isnan(distance) ? T(INFINITY) : distance, index};
}

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_POINTS_CANDIDATES_CUH
