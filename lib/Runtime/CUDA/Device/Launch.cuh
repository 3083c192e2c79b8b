//===- Launch.cuh - Starting kernels, and what they share -------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_DEVICE_LAUNCH_CUH
#define SPARSEGRAD_RUNTIME_CUDA_DEVICE_LAUNCH_CUH

#include "Stream.h"

namespace sgrad::runtime::cuda {

constexpr int kWarpSize = 32;
constexpr unsigned kWholeWarp = 0xFFFFFFFF;
/// Of every kernel. Launch bounds also name the blocks that must fit on a
/// multiprocessor; left to choose, ptxas spills registers to fit one more.
constexpr int kBlockSize = 256;

template <typename T>
__host__ __device__ constexpr T least(T lhs, T rhs) {
  return rhs < lhs ? rhs : lhs;
}

template <typename T>
__host__ __device__ constexpr T greatest(T lhs, T rhs) {
  return lhs < rhs ? rhs : lhs;
}

__host__ __device__ constexpr int64_t divideUp(int64_t lhs, int64_t rhs) {
  return (lhs + rhs - 1) / rhs;
}

/// The first position in [begin, end) that is not `before`, or `end`.
template <typename Before>
__device__ __forceinline__ int64_t partitionPoint(int64_t begin, int64_t end,
                                                  Before before) {
  while (begin < end) {
    int64_t middle = begin + (end - begin) / 2;
    if (before(middle))
      begin = middle + 1;
    else
      end = middle;
  }
  return begin;
}

/// The i < count with offsets[i] <= position < offsets[i + 1].
template <typename T>
__device__ __forceinline__ int64_t findSegment(const T *offsets, int64_t count,
                                               int64_t position) {
  return partitionPoint(0, count,
                        [&](int64_t i) { return offsets[i + 1] <= position; });
}

/// Reads an i32 or i64 buffer without a kernel for each.
class Indices {
public:
  explicit Indices(const Buffer &buffer)
      : data(buffer.getData()),
        wide(dispatchIndex(buffer.getElement(),
                           [](auto zero) { return sizeof(zero) == 8; })) {}

  __device__ int64_t operator[](int64_t i) const {
    return wide ? static_cast<const int64_t *>(data)[i]
                : static_cast<const int32_t *>(data)[i];
  }

private:
  const void *data;
  bool wide;
};

//===-- Vectors -----------------------------------------------------------===//

/// The elements of a 128-bit access.
template <typename T>
constexpr int kFullVector = 16 / sizeof(T);

/// Loaded and stored by one instruction. Memory may hold a narrower type than
/// `T`, which a load widens and a store rounds to.
template <typename T, int N>
struct alignas(least<size_t>(sizeof(T) * N, 16)) Vector {
  T at[N];

  template <typename Stored>
  __device__ static Vector load(const Stored *data) {
    return reinterpret_cast<const Vector<Stored, N> *>(data)
        ->template cast<T>();
  }
  template <typename Stored>
  __device__ void store(Stored *data) const {
    *reinterpret_cast<Vector<Stored, N> *>(data) = cast<Stored>();
  }
  template <typename To>
  __device__ Vector<To, N> cast() const {
    if constexpr (std::is_same_v<To, T>) {
      return *this;
    } else {
      Vector whole = *this;
      Vector<To, N> result;
#pragma unroll
      for (int i = 0; i < N; ++i)
        result.at[i] = To(whole.at[i]);
      return result;
    }
  }
  template <typename Other>
  __device__ void addScaled(T scale, const Vector<Other, N> &other) {
#pragma unroll
    for (int i = 0; i < N; ++i)
      at[i] += scale * T(other.at[i]);
  }
  __device__ void scale(T factor) {
#pragma unroll
    for (int i = 0; i < N; ++i)
      at[i] *= factor;
  }
  __device__ T dot(const Vector &other) const {
    T sum = at[0] * other.at[0];
#pragma unroll
    for (int i = 1; i < N; ++i)
      sum += at[i] * other.at[i];
    return sum;
  }
};

/// What one 128-bit access moves, whatever its type.
using Words = Vector<uint32_t, 4>;

/// A product's result, of the factors' type `T` or of their accumulator's.
template <typename T>
class Output {
public:
  using A = Accumulator<T>;

  Output() = default;
  explicit Output(const Buffer &buffer)
      : data(buffer.getData()), rounds(isHalf(buffer.getElement())) {}

  template <int N>
  __device__ void store(int64_t position, const Vector<A, N> &sums) const {
    if (kIsHalf<T> && rounds)
      sums.store(static_cast<T *>(data) + position);
    else
      sums.store(static_cast<A *>(data) + position);
  }
  __device__ void store(int64_t position, A sum) const {
    store<1>(position, {{sum}});
  }
  __device__ A load(int64_t position) const {
    static_assert(!kIsHalf<T>);
    return static_cast<const A *>(data)[position];
  }

  void *data = nullptr;

private:
  bool rounds = false;
};

/// Whether rows of `width` elements at each address split into full vectors.
template <typename T, typename... Rest>
bool hasFullVectors(int64_t width, const T *first, const Rest *...rest) {
  return width % kFullVector<T> == 0 &&
         (uintptr_t(first) | ... | uintptr_t(rest)) % 16 == 0;
}

//===-- Launches ----------------------------------------------------------===//

extern __shared__ unsigned char sharedMemory[] __attribute__((aligned(32)));

/// The block's shared memory, which `launch<Shared>` has set aside.
template <typename Shared>
__device__ __forceinline__ Shared &getShared() {
  return *reinterpret_cast<Shared *>(sharedMemory);
}

__device__ __forceinline__ int64_t getThreadId() {
  return int64_t(blockIdx.x) * kBlockSize + threadIdx.x;
}

struct NoSharedMemory {};

template <typename Shared = NoSharedMemory, typename... Parameters,
          typename... Arguments>
void launch(Stream &stream, int64_t blocks, void (*kernel)(Parameters...),
            const Arguments &...arguments) {
  if (blocks == 0)
    return;
  if (blocks > INT32_MAX)
    fail("a kernel needs ", blocks, " blocks, but a GPU runs at most ",
         INT32_MAX);
  Stream::Turn turn(stream);
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(unsigned(blocks));
  config.blockDim = dim3(kBlockSize);
  config.dynamicSmemBytes = std::is_empty_v<Shared> ? 0 : sizeof(Shared);
  config.stream = turn.get();
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

template <typename Body>
__global__ void __launch_bounds__(kBlockSize, 2)
    forEachKernel(int64_t count, const __grid_constant__ Body body) {
  int64_t i = getThreadId();
  if (i < count)
    body(i);
}

/// Calls `body(i)` on the GPU for each i below `count`, a thread for each.
template <typename Body>
void forEach(Stream &stream, int64_t count, const Body &body) {
  launch(stream, divideUp(count, kBlockSize), forEachKernel<Body>, count, body);
}

/// The first i below `count` that satisfies `predicate`, or -1. Waits.
template <typename Predicate>
int64_t findFirst(Stream &stream, int64_t count, Predicate predicate) {
  if (count == 0)
    return -1;
  Array<unsigned long long> result(stream.allocateFilled(SGRAD_I64, {1}, 0xFF));
  unsigned long long *first = result.get();
  forEach(stream, count, [=] __device__(int64_t i) {
    // Most threads then spare themselves the atomic, however many match.
    if (predicate(i) && static_cast<unsigned long long>(i) < *first)
      atomicMin(first, static_cast<unsigned long long>(i));
  });
  return int64_t(stream.read(first));
}

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_DEVICE_LAUNCH_CUH
