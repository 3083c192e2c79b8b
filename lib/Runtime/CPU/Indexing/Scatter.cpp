//===- Scatter.cpp - Combining slices by index ----------------------------===//
//
// Each task owns a range of the result's slices, and applies its updates in
// their listed order. That needs no sort, and gives the same bits however the
// result is divided among tasks. Sums of f32 are kept in f64.
//
//===----------------------------------------------------------------------===//

#include "CPU/Device/CPUDevice.h"
#include "Options.h"
#include "SparseGrad/Runtime/Kernels/Indexing.h"

#include <algorithm>
#include <cmath>

namespace sgrad::runtime::cpu {
namespace {

/// Updates are [outer, count, inner], and the result [outer, size, inner].
struct Extents {
  int64_t outer, count, size, inner;
};

/// The least and the greatest of each run of indices. Where they rise, as those
/// of a pooling do, a task need read only a few runs.
struct Runs {
  static constexpr int64_t kLength = 1024;

  template <typename Index>
  Runs(CPUDevice &device, const Index *indices, int64_t count)
      : bounds(divideCeil(count, kLength)) {
    device.forEach(int64_t(bounds.size()), kLength, [&](int64_t run) {
      // A negative index is skipped.
      uint64_t least = -1;
      int64_t greatest = -1;
      for (int64_t i = run * kLength; i < std::min(count, (run + 1) * kLength);
           ++i) {
        least = std::min(least, uint64_t(indices[i]));
        greatest = std::max<int64_t>(greatest, indices[i]);
      }
      bounds[run] = {least, greatest};
    });
  }

  bool reaches(int64_t run, int64_t first, int64_t size) const {
    return bounds.empty() || (bounds[run].first < uint64_t(first + size) &&
                              bounds[run].second >= first);
  }
  /// How many indices are read, if each task owns `size` slices.
  double countReads(int64_t size) const {
    double runs = 0;
    for (auto [least, greatest] : bounds)
      runs += greatest < 0 ? 0 : double(greatest - least) / double(size) + 1;
    return runs * kLength;
  }

  std::vector<std::pair<uint64_t, int64_t>> bounds;
};

/// Applies those of `count` updates whose index is among the `owned` from
/// `first` on.
template <typename Total, typename Index, typename T, typename Combine>
void applyRun(const Index *indices, int64_t count, int64_t first,
              uint64_t owned, int64_t inner, const T *updates, Total *totals,
              Combine combine) {
  if (inner == 1) {
    for (int64_t i = 0; i < count; ++i)
      if (uint64_t slice = uint64_t(indices[i]) - first; slice < owned)
        totals[slice] = combine(totals[slice], updates[i]);
    return;
  }
  // Listed first, they need no branch, and their rows can be prefetched.
  int32_t picks[Runs::kLength];
  int64_t numPicks = 0;
  for (int32_t i = 0; i < count; ++i) {
    picks[numPicks] = i;
    numPicks += uint64_t(indices[i]) - first < owned;
  }
  auto prefetch = [inner](const auto *row) {
    constexpr int64_t kLine = 64 / sizeof(*row), kMaxLines = 8;
    for (int64_t j = 0; j < std::min(inner, kMaxLines * kLine); j += kLine)
      __builtin_prefetch(row + j);
  };
  constexpr int64_t kAhead = 8;
  for (int64_t k = 0; k < numPicks; ++k) {
    int64_t i = picks[k], later = picks[std::min(k + kAhead, numPicks - 1)];
    prefetch(updates + later * inner);
    prefetch(totals + (indices[later] - first) * inner);
    Total *__restrict total = totals + (indices[i] - first) * inner;
    for (int64_t j = 0; j < inner; ++j)
      total[j] = combine(total[j], updates[i * inner + j]);
  }
}

template <typename Total, typename Index, typename T, typename Combine>
void combineSlices(CPUDevice &device, Extents extents, const Index *indices,
                   const T *updates, T *result, Total initial,
                   Combine combine) {
  const int64_t count = extents.count, size = extents.size;
  const int64_t inner = extents.inner;
  // Every part may read all the indices. Wide slices repay that with threads,
  // and a large result with f64 sums that stay in cache.
  constexpr int64_t kMinPartElements = 1 << 15;
  int64_t parts = std::max(
      std::clamp<int64_t>(inner / 4, 1,
                          divideCeil(device.getNumThreads(), extents.outer)),
      std::min(size, size * inner / std::max(4 * count, kMinPartElements)));
  const int64_t cachedParts =
      std::is_same_v<Total, T> && parts == 1
          ? 1
          : std::min(size, size * inner / kMinPartElements);
  const Runs runs(device, indices, cachedParts > parts ? count : 0);
  if (cachedParts > parts &&
      runs.countReads(size / cachedParts) < 2.0 * double(count * parts))
    parts = cachedParts;
  int64_t partSize = divideCeil(size, parts), tasks = extents.outer * parts;
  double work = 2.0 * extents.outer * (count + size) * inner;
  device.parallelFor(tasks, work, [&](int64_t begin, int64_t end) {
    Array<Total> wide;
    if (!std::is_same_v<Total, T>)
      wide = device.allocateArray<Total>(partSize * inner);
    for (int64_t task = begin; task < end; ++task) {
      int64_t block = task / parts;
      int64_t first = std::min(size, task % parts * partSize);
      const uint64_t owned = std::min(partSize, size - first);
      T *out = result + (block * size + first) * inner;
      Total *totals = wide ? wide.data() : reinterpret_cast<Total *>(out);
      std::fill_n(totals, owned * inner, initial);
      for (int64_t i = 0; i < count; i += Runs::kLength)
        if (runs.reaches(i / Runs::kLength, first, int64_t(owned)))
          applyRun(indices + i, std::min(count - i, Runs::kLength), first,
                   owned, inner, updates + (block * count + i) * inner, totals,
                   combine);
      if (wide)
        std::copy_n(totals, owned * inner, out);
    }
  });
}

template <typename Index, typename T>
void scatterSlices(CPUDevice &device, Extents extents, const Index *indices,
                   const T *updates, T *result, ScatterMode mode) {
  if constexpr (!std::is_integral_v<T>)
    if (mode == ScatterMode::Sum)
      return combineSlices(device, extents, indices, updates, result, 0.0,
                           [](double sum, T x) { return sum + x; });
  if constexpr (std::is_floating_point_v<T>) {
    if (mode == ScatterMode::Last)
      return combineSlices(device, extents, indices, updates, result, T(0),
                           [](T, T x) { return x; });
    if (mode == ScatterMode::Product)
      return combineSlices(device, extents, indices, updates, result, 1.0,
                           [](double product, T x) { return product * x; });
    if (mode == ScatterMode::Min)
      return combineSlices(device, extents, indices, updates, result,
                           std::numeric_limits<T>::infinity(), [](T min, T x) {
                             return x < min || std::isnan(x) ? x : min;
                           });
    combineSlices(device, extents, indices, updates, result,
                  -std::numeric_limits<T>::infinity(), [](T max, T x) {
                    return x > max || std::isnan(x) ? x : max;
                  });
  } else {
    if (mode != ScatterMode::Sum)
      fail("expected f32 or f64 elements, but got ",
           getElementName(getElement<T>()));
    // Integers wrap around.
    if constexpr (std::is_integral_v<T>)
      combineSlices(device, extents, indices, updates, result, T(0),
                    [](T sum, T x) { return T(uint64_t(sum) + uint64_t(x)); });
  }
}

} // namespace

static Buffer combineByIndex(CPUDevice &device, const Buffer &indices,
                             const Buffer &updates, int axis, int64_t size,
                             ScatterMode mode) {
  SGRAD_ASSERT(indices.getNumElements() == updates.getSize(axis) &&
               "each slice needs an index");
  Shape shape = updates.getShape();
  shape[axis] = size;
  Buffer result = device.allocate(updates.getElement(), shape);
  if (!result.getNumElements())
    return result;
  Extents extents{updates.getNumElements(0, axis), updates.getSize(axis), size,
                  updates.getNumElements(axis + 1, updates.getRank())};
  dispatchIndex(indices.getElement(), [&](auto index) {
    dispatchElement(updates.getElement(), [&](auto zero) {
      using T = decltype(zero);
      scatterSlices(device, extents, indices.getData<decltype(index)>(),
                    updates.getData<T>(), result.getData<T>(), mode);
    });
  });
  return result;
}

static Buffer scatter(CPUDevice &device, const ScatterArgs &args) {
  return combineByIndex(device, args.indices, args.updates, int(args.axis),
                        args.size, getScatterMode(args.kind));
}

static Buffer put(CPUDevice &device, const PutArgs &args) {
  return combineByIndex(device, args.indices, args.updates, /*axis=*/0,
                        args.size, ScatterMode::Last);
}

static Buffer overwrite(CPUDevice &device, const OverwriteArgs &args) {
  const Buffer &base = args.base, &slices = args.slices;
  const int axis = int(args.axis);
  const int64_t count = slices.getSize(axis), size = base.getSize(axis);
  const int64_t inner = base.getNumElements(axis + 1, base.getRank());
  const int64_t *indices = args.indices.getData<int64_t>();
  if (!slices.getNumElements())
    return base;
  dispatchElement(base.getElement(), [&](auto zero) {
    using T = decltype(zero);
    auto copySlices = [&](int64_t begin, int64_t end) {
      for (int64_t block = begin / count; block * count < end; ++block) {
        const T *in = slices.getData<T>() + block * count * inner;
        T *out = base.getData<T>() + block * size * inner;
        for (int64_t i = std::max<int64_t>(begin - block * count, 0),
                     last = std::min(end - block * count, count);
             i < last; ++i) {
          if (inner == 1)
            out[indices[i]] = in[i];
          else
            std::copy_n(in + i * inner, inner, out + indices[i] * inner);
        }
      }
    };
    device.parallelFor(slices.getNumElements(0, axis + 1),
                       2.0 * slices.getNumElements(), copySlices);
  });
  return base;
}

static const RegisterKernels<overwrite, scatter, put> registration;

} // namespace sgrad::runtime::cpu
