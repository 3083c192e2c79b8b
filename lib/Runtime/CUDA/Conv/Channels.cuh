//===- Channels.cuh - A sparse convolution's channels -----------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_CONV_CHANNELS_CUH
#define SPARSEGRAD_RUNTIME_CUDA_CONV_CHANNELS_CUH

#include "CUDA/Device/Instructions.cuh"

namespace sgrad::runtime::cuda {

/// A [sites, groups * width] operand, read in full vectors whatever its width
/// and alignment.
template <typename T>
struct Channels {
  static constexpr int kLength = kFullVector<T>;
  /// What one 128-bit access moves.
  using Piece = Vector<T, kLength>;
  using Sums = Vector<Accumulator<T>, kLength>;

  Channels(const Buffer &buffer, int64_t groups)
      : data(buffer.getData<T>()), stride(buffer.getSize(1)),
        width(stride / groups), aligned(hasFullVectors(width, data)) {}

  /// Zeros for a negative `site`, and beyond the group's width.
  __device__ __forceinline__ Piece load(int32_t site, int64_t group,
                                        int64_t channel) const {
    Piece piece = {};
    if (site < 0 || channel >= width)
      return piece;
    const T *from = data + site * stride + group * width + channel;
    if (aligned)
      return Piece::load(from);
#pragma unroll
    for (int i = 0; i < kLength; ++i)
      if (channel + i < width)
        piece.at[i] = from[i];
    return piece;
  }

  /// Starts to copy the same to shared memory.
  __device__ __forceinline__ void fetch(Words *to, int32_t site, int64_t group,
                                        int64_t channel) const {
    bool exists = site >= 0 && channel < width;
    if (aligned)
      startCopy(to,
                data + (exists ? site * stride + group * width + channel : 0),
                exists);
    else
      *to = detail::castBits<Words>(load(site, group, channel));
  }

  __device__ __forceinline__ void store(const Sums &sums, int32_t site,
                                        int64_t group, int64_t channel) const {
    storeIn(data, aligned, sums, site, group, channel);
  }

  /// Stores in another array of this shape.
  template <typename Element>
  __device__ __forceinline__ void
  storeIn(Element *array, bool isAligned, const Sums &sums, int32_t site,
          int64_t group, int64_t channel) const {
    if (channel >= width)
      return;
    Element *to = array + site * stride + group * width + channel;
    if (isAligned)
      return sums.store(to);
#pragma unroll
    for (int i = 0; i < kLength; ++i)
      if (channel + i < width)
        to[i] = Element(sums.at[i]);
  }

  /// How many threads, of 4, 8 or 16, cover a tile of this width.
  int chooseThreads() const {
    return width <= 4 * kLength ? 4 : width <= 8 * kLength ? 8 : 16;
  }

  T *data;
  int64_t stride, width;
  bool aligned;
};

/// Whether groups are so small, as in a depthwise convolution, that a tile
/// would be mostly padding.
inline bool isTooNarrowForTiles(const Buffer &from, const Buffer &to,
                                int64_t groups) {
  return from.getSize(1) / groups * (to.getSize(1) / groups) <= 16;
}

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_CONV_CHANNELS_CUH
