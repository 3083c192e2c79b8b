//===- CudaPattern.cuh - A pattern on the GPU -------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CUDA_PATTERNS_CUDAPATTERN_CUH
#define SPARSEGRAD_RUNTIME_CUDA_PATTERNS_CUDAPATTERN_CUH

#include "CUDA/Device/Launch.cuh"

namespace sgrad::runtime::cuda {

/// A number for each level, which a kernel can take by value.
struct PerLevel {
  explicit PerLevel(const Shape &numbers) {
    for (size_t level = 0; level < numbers.size(); ++level)
      at[level] = numbers[level];
  }

  int64_t at[SGRAD_MAX_RANK] = {};
};

struct Range {
  int64_t begin, end;

  __device__ int64_t getSize() const { return end - begin; }
};

/// How kernels see a list of coordinates, i64 [rank, count].
struct Coordinates {
  explicit Coordinates(const Buffer &list)
      : data(list.getData<int64_t>()), count(list.getSize(1)),
        rank(int(list.getSize(0))) {}

  __device__ int64_t &at(int level, int64_t entry) const {
    return data[level * count + entry];
  }

  __device__ void copy(int64_t entry, const Coordinates &from,
                       int64_t source) const {
    for (int level = 0; level < rank; ++level)
      at(level, entry) = from.at(level, source);
  }

  /// The row-major position of an entry's first `levels` coordinates.
  __device__ int64_t flatten(int64_t entry, const PerLevel &sizes,
                             int levels) const {
    int64_t flat = 0;
    for (int level = 0; level < levels; ++level)
      flat = flat * sizes.at[level] + at(level, entry);
    return flat;
  }
  __device__ void unflatten(int64_t entry, int64_t flat, const PerLevel &sizes,
                            int levels) const {
    for (int level = levels - 1; level >= 0; --level) {
      at(level, entry) = flat % sizes.at[level];
      flat /= sizes.at[level];
    }
  }

  /// Negative, zero or positive, as `entry` is before, at or after `key(level)`
  /// in the first `levels` levels.
  template <typename Key>
  __device__ int64_t compare(int64_t entry, int levels, Key key) const {
    for (int level = 0; level < levels; ++level)
      if (int64_t difference = at(level, entry) - key(level))
        return difference;
    return 0;
  }
  __device__ int64_t compare(int64_t entry, const Coordinates &other,
                             int64_t otherEntry) const {
    return compare(entry, rank,
                   [&](int level) { return other.at(level, otherEntry); });
  }

  /// The entries of a sorted list whose first `levels` levels are `key(level)`.
  template <typename Key>
  __device__ Range findPrefix(int levels, Key key) const {
    int64_t begin = partitionPoint(
        0, count, [&](int64_t i) { return compare(i, levels, key) < 0; });
    return {begin, partitionPoint(begin, count, [&](int64_t i) {
              return compare(i, levels, key) == 0;
            })};
  }

  /// How many entries of a sorted list come before `other`'s entry.
  __device__ int64_t countBefore(const Coordinates &other,
                                 int64_t entry) const {
    return partitionPoint(
        0, count, [&](int64_t i) { return compare(i, other, entry) < 0; });
  }

  /// Where `other`'s entry is in a sorted list, or -1.
  __device__ int64_t find(const Coordinates &other, int64_t entry) const {
    int64_t i = countBefore(other, entry);
    return i < count && compare(i, other, entry) == 0 ? i : -1;
  }

  int64_t *data;
  int64_t count;
  int rank;
};

/// Stores only its coordinates; products and convolutions memoise their plans.
class CudaPattern final : public Pattern {
public:
  /// `list` is canonical.
  CudaPattern(const Shape &shape, Buffer list)
      : Pattern(DeviceKind::CUDA, shape, list.getSize(1)),
        list(std::move(list)) {}

  const Buffer list;
};

inline const Buffer &getList(const Pattern &pattern) {
  if (pattern.getDeviceKind() != DeviceKind::CUDA)
    fail("a sparse tensor is on the CPU, but is used on a GPU");
  return static_cast<const CudaPattern &>(pattern).list;
}

inline Coordinates view(const Pattern &pattern) {
  return Coordinates(getList(pattern));
}

inline Buffer allocateList(Stream &stream, size_t rank, int64_t count) {
  return stream.allocate(SGRAD_I64, {int64_t(rank), count});
}

/// The entries of `list` at i32 or i64 `sources`.
Buffer gatherList(Stream &stream, const Buffer &list, const Buffer &sources);

/// The stable order of `list` by its first `levels` levels.
Array<int32_t> sortList(Stream &stream, const Buffer &list, const Shape &shape,
                        int levels);

/// Checks the range of `list`, which may become the pattern's own.
Coalesced coalesce(Stream &stream, const Buffer &list, const Shape &shape);

} // namespace sgrad::runtime::cuda

#endif // SPARSEGRAD_RUNTIME_CUDA_PATTERNS_CUDAPATTERN_CUH
