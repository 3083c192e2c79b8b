//===- Instructions.cuh - What CUDA C++ has no name for ---------*- C++ -*-===//
//
// These are all of the runtime's inline PTX, and need compute capability 8.0.
// The host harness has a model of each.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_DEVICE_INSTRUCTIONS_CUH
#define SPARSEGRAD_RUNTIME_CUDA_DEVICE_INSTRUCTIONS_CUH

#include "Launch.cuh"

#ifndef __CUDACC__
#include <InstructionModels.h>
#else

namespace sgrad::runtime::cuda {

__device__ __forceinline__ unsigned getSharedAddress(const void *data) {
  return unsigned(__cvta_generic_to_shared(data));
}

/// Starts to copy 16 bytes from global to shared memory, or zeros unless they
/// `exist`.
__device__ __forceinline__ void startCopy(Words *to, const void *from,
                                          bool exist) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                   getSharedAddress(to)),
               "l"(from), "r"(exist ? 16 : 0)
               : "memory");
}

/// Makes one batch of this thread's copies since the last.
__device__ __forceinline__ void closeBatch() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits for all of this thread's batches but the last `kPending`.
template <int kPending>
__device__ __forceinline__ void waitForBatches() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Loads four matrices of 8 rows of 16 bytes. Lane i names the row i % 8 of the
/// matrix i / 8, and gets the word i % 4 of the row i / 4 of each.
/// `kTransposes` first transposes them, as 16-bit elements.
template <bool kTransposes>
__device__ __forceinline__ Words loadMatrices(const void *row) {
  Words words;
  uint32_t *to = words.at;
  if constexpr (kTransposes)
    asm volatile(
        "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
        : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
        : "r"(getSharedAddress(row))
        : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(getSharedAddress(row))
                 : "memory");
  return words;
}

__device__ __forceinline__ float roundToTf32(float value) {
  uint32_t bits = 0;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return __uint_as_float(bits);
}

/// Adds the product of 16 rows and 8 columns, each of 32 bytes, to `sums`. The
/// words are those of `loadMatrices`: the first 16 bytes of the rows 0 to 7 and
/// 8 to 15, and then their last 16. Lane i has the sums in the rows i / 4 and 8
/// more, and in the columns 2 (i % 4) and one more.
template <typename T>
__device__ __forceinline__ void multiplyAdd(float (&sums)[4], const Words &rows,
                                            uint32_t top, uint32_t bottom) {
#define SGRAD_MMA(SHAPE, TYPE)                                                 \
  asm volatile("mma.sync.aligned." SHAPE ".row.col.f32." TYPE "." TYPE ".f32 " \
               "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"         \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])    \
               : "r"(rows.at[0]), "r"(rows.at[1]), "r"(rows.at[2]),            \
                 "r"(rows.at[3]), "r"(top), "r"(bottom))
  if constexpr (std::is_same_v<T, Float16>)
    SGRAD_MMA("m16n8k16", "f16");
  else if constexpr (std::is_same_v<T, BFloat16>)
    SGRAD_MMA("m16n8k16", "bf16");
  else
    SGRAD_MMA("m16n8k8", "tf32");
#undef SGRAD_MMA
}

} // namespace sgrad::runtime::cuda

#endif // __CUDACC__

#endif // SPARSEGRAD_RUNTIME_CUDA_DEVICE_INSTRUCTIONS_CUH
