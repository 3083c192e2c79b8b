//===- TensorCores.cuh - A warp's matrix product ----------------*- C++ -*-===//
//
// The kernels reach tensor cores through WMMA alone. Its fragments are opaque,
// so nothing depends on which lane holds which element, and the host harness
// can model it from its documentation. Factors are f16, bf16 or TF32, and sums
// are f32.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_DEVICE_TENSORCORES_CUH
#define SPARSEGRAD_RUNTIME_CUDA_DEVICE_TENSORCORES_CUH

#include "Launch.cuh"

#include <mma.h>

namespace sgrad::runtime::cuda {

namespace wmma = nvcuda::wmma;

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

/// Tensor cores would cut an f32 off, and not round it.
template <typename T>
__device__ __forceinline__ T toFactor(T value) {
  if constexpr (std::is_same_v<T, float>)
    return wmma::__float_to_tf32(value);
  else
    return value;
}

/// Factors in shared memory. A vector of padding spreads the rows over the
/// banks.
template <typename T, int kRows, int kColumns>
struct alignas(32) Panel {
  static constexpr int kStride = kColumns + kFullVector<T>;
  static constexpr int kRowPieces = kColumns / kFullVector<T>;
  static constexpr int kPieces = kRows * kRowPieces;

  /// Where the piece `index` lies.
  __device__ static int getRow(int index) { return index / kRowPieces; }
  __device__ static int getColumn(int index) {
    return index % kRowPieces * kFullVector<T>;
  }
  __device__ __forceinline__ void put(int index, Words piece) {
    if constexpr (!kIsHalf<T>) {
#pragma unroll
      for (uint32_t &word : piece.at)
        word = detail::castBits<uint32_t>(toFactor(detail::castBits<T>(word)));
    }
    *reinterpret_cast<Words *>(&at[getRow(index)][getColumn(index)]) = piece;
  }

  T at[kRows][kStride];
};

/// kRows x kColumns sums, in the registers of a warp. All its lanes must call
/// each method, with the same arguments.
template <typename T, int kRows, int kColumns>
class WarpTile {
public:
  __device__ WarpTile() {
#pragma unroll
    for (Sums &fragment : sums)
      wmma::fill_fragment(fragment, 0.0F);
  }

  /// Adds the product of `lhs`, from `row` on, and `rhs`, from `column` on. A
  /// flag says that the panel holds the transpose.
  template <int kInner, bool kFlipsLhs, bool kFlipsRhs, typename Lhs,
            typename Rhs>
  __device__ __forceinline__ void multiply(const Lhs &lhs, int row,
                                           const Rhs &rhs, int column) {
#pragma unroll
    for (int k = 0; k < kInner; k += kDepth) {
      Factors<wmma::matrix_a, kFlipsLhs> left[kDown];
      Factors<wmma::matrix_b, kFlipsRhs> right[kAcross];
#pragma unroll
      for (int i = 0; i < kDown; ++i)
        load<kFlipsLhs>(left[i], lhs, row + i * kFragment, k);
#pragma unroll
      for (int j = 0; j < kAcross; ++j)
        load<kFlipsRhs>(right[j], rhs, k, column + j * kFragment);
#pragma unroll
      for (int i = 0; i < kDown * kAcross; ++i)
        wmma::mma_sync(sums[i], left[i / kAcross], right[i % kAcross], sums[i]);
    }
  }

  /// `to` is in shared memory, and aligned to 32 bytes.
  __device__ __forceinline__ void store(float *to, int stride) const {
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i)
      wmma::store_matrix_sync(to + (i / kAcross * stride + i % kAcross) *
                                       kFragment,
                              sums[i], stride, wmma::mem_row_major);
  }

private:
  static constexpr int kDown = kRows / kFragment,
                       kAcross = kColumns / kFragment;
  static constexpr int kDepth = 32 / sizeof(T);
  using Stored =
      std::conditional_t<std::is_same_v<T, Float16>, __half,
                         std::conditional_t<kIsHalf<T>, __nv_bfloat16, float>>;
  using Precision =
      std::conditional_t<kIsHalf<T>, Stored, wmma::precision::tf32>;
  template <typename Use, bool kFlips>
  using Factors = wmma::fragment<
      Use, kFragment, kFragment, kDepth, Precision,
      std::conditional_t<kFlips, wmma::col_major, wmma::row_major>>;
  using Sums =
      wmma::fragment<wmma::accumulator, kFragment, kFragment, kDepth, float>;

  template <bool kFlips, typename Fragment, typename From>
  __device__ __forceinline__ static void load(Fragment &to, const From &from,
                                              int row, int column) {
    const T *first = kFlips ? &from.at[column][row] : &from.at[row][column];
    wmma::load_matrix_sync(to, reinterpret_cast<const Stored *>(first),
                           From::kStride);
  }

  Sums sums[kDown * kAcross];
};

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_DEVICE_TENSORCORES_CUH
