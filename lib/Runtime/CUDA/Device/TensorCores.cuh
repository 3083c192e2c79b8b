//===- TensorCores.cuh - A warp's matrix product ----------------*- C++ -*-===//
//
// Factors are f16, bf16 or TF32, and come from shared memory. Sums are f32.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_DEVICE_TENSORCORES_CUH
#define SPARSEGRAD_RUNTIME_CUDA_DEVICE_TENSORCORES_CUH

#include "Instructions.cuh"

namespace sgrad::runtime::cuda {

/// Of a fragment's rows and columns.
constexpr int kFragment = 16;
constexpr int kWarps = kBlockSize / kWarpSize;

/// Calls `fn` with a zero of `element`, for which `Stream::usesTensorCores`.
template <typename Fn>
void dispatchFactor(SgradElement element, Fn &&fn) {
  if (element == SGRAD_F16)
    fn(Float16());
  else if (element == SGRAD_BF16)
    fn(BFloat16());
  else
    fn(float());
}

/// Factors in shared memory. A vector of padding spreads the rows over the
/// banks.
template <typename T, int kRows, int kColumns>
struct alignas(Words) Panel {
  static constexpr int kStride = kColumns + kFullVector<T>;
  static constexpr int kRowPieces = kColumns / kFullVector<T>;
  static constexpr int kPieces = kRows * kRowPieces;

  /// Where the piece `index` lies.
  __device__ static int getRow(int index) { return index / kRowPieces; }
  __device__ static int getColumn(int index) {
    return index % kRowPieces * kFullVector<T>;
  }
  __device__ Words *getPiece(int index) {
    return reinterpret_cast<Words *>(&at[getRow(index)][getColumn(index)]);
  }

  T at[kRows][kStride];
};

/// Calls `fetch(stage)` until that gives false, and `use(stage)` once the
/// copies that it started have arrived. All threads of the block must agree.
template <typename Stage, int kStages, typename Fetch, typename Use>
__device__ __forceinline__ void runPipeline(Stage (&stages)[kStages],
                                            Fetch fetch, Use use) {
  int pending = 0;
#pragma unroll
  for (int i = 0; i < kStages - 1; ++i) {
    pending += fetch(stages[i]);
    closeBatch();
  }
  for (int next = 0, free = kStages - 1; pending > 0; --pending) {
    waitForBatches<kStages - 2>();
    // After this, no warp reads the stage before any longer.
    __syncthreads();
    pending += fetch(stages[free]);
    closeBatch();
    use(stages[next]);
    free = next;
    next = next + 1 < kStages ? next + 1 : 0;
  }
  __syncthreads();
}

/// kRows x kColumns sums, in the registers of a warp. All its lanes must call
/// each method, with the same arguments.
template <typename T, int kRows, int kColumns>
class WarpTile {
public:
  /// Adds the product of `lhs`, from `row` on, and `rhs`, from `column` on. A
  /// flag says that the panel holds the transpose.
  template <int kInner, bool kFlipsLhs, bool kFlipsRhs, typename Lhs,
            typename Rhs>
  __device__ __forceinline__ void multiply(const Lhs &lhs, int row,
                                           const Rhs &rhs, int column) {
#pragma unroll
    for (int k = 0; k < kInner; k += 2 * kFullVector<T>) {
      Words left[kDown];
#pragma unroll
      for (int i = 0; i < kDown; ++i)
        left[i] = load<kFlipsLhs>(lhs, row + i * kFragment, k);
#pragma unroll
      for (int j = 0; j < kAcross; j += 2) {
        Words right = load<!kFlipsRhs>(rhs, column + j * kHalf, k);
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          multiplyAdd<T>(sums[i][j], left[i], right.at[0], right.at[2]);
          multiplyAdd<T>(sums[i][j + 1], left[i], right.at[1], right.at[3]);
        }
      }
    }
  }

  /// `to` and `stride` are multiples of two elements.
  __device__ __forceinline__ void store(float *to, int stride) const {
    int lane = int(threadIdx.x) % kWarpSize;
    to += lane / 4 * stride + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i)
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const float *own = &sums[i / 2][j][i % 2 * 2];
        Vector<float, 2>{{own[0], own[1]}}.store(to + (i * stride + j) * kHalf);
      }
  }

private:
  static constexpr int kHalf = kFragment / 2;
  static constexpr int kDown = kRows / kFragment, kAcross = kColumns / kHalf;

  /// 32 bytes from `k` on, of each of the 16 factors from `first` on. Each is a
  /// row of the panel, or a column if `kIsColumn`.
  template <bool kIsColumn, typename From>
  __device__ __forceinline__ static Words load(const From &from, int first,
                                               int k) {
    constexpr int kPiece = kFullVector<T>;
    int lane = int(threadIdx.x) % kWarpSize;
    Words words;
    if constexpr (!kIsColumn) {
      words = loadMatrices<false>(
          &from.at[first + lane % kFragment][k + lane / kFragment * kPiece]);
    } else if constexpr (kIsHalf<T>) {
      words =
          loadMatrices<true>(&from.at[k + lane / kFragment * kPiece +
                                      lane % kHalf][first + (lane & kHalf)]);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        words.at[i] = detail::castBits<uint32_t>(
            from.at[k + i / 2 * kPiece + lane % 4]
                   [first + i % 2 * kHalf + lane / 4]);
    }
    // Tensor cores would cut an f32 off, and not round it.
    if constexpr (!kIsHalf<T>) {
#pragma unroll
      for (uint32_t &word : words.at)
        word = detail::castBits<uint32_t>(
            roundToTf32(detail::castBits<float>(word)));
    }
    return words;
  }

  float sums[kDown][kAcross][4] = {};
};

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_DEVICE_TENSORCORES_CUH
