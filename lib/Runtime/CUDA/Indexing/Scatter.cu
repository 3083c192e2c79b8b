//===- Scatter.cu - Scatters without atomics ------------------------------===//
//
// A stable sort gathers each slice's updates into a run, and one thread owns
// each output. Fixed chunks that lie inside one run are combined beforehand, so
// no thread takes more than a few times sqrt(n) steps. Floats are summed in
// f64. The host never waits. A short list is not sorted: each thread reads all
// of it, which takes one launch instead of five.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Device/Compaction.cuh"
#include "CUDA/Device/CudaDevice.h"
#include "Checks.h"
#include "Options.h"
#include "SparseGrad/Runtime/Kernels/Indexing.h"

#include <cmath>

namespace sgrad::runtime::cuda {
namespace {

/// Whether `threads` can each read `count` indices in the time of a few
/// launches.
bool isShort(int64_t count, int64_t threads) {
  return count <= 512 && count * threads <= 1 << 24;
}

GroupResults groupByCounting(Stream &stream, const Buffer &indices,
                             int64_t size) {
  int64_t count = indices.getNumElements();
  Array<int32_t> order = stream.allocate<int32_t>({count});
  Array<int32_t> starts = stream.allocate<int32_t>({size + 1});
  Indices index(indices);
  int32_t *position = order.get(), *start = starts.get();
  forEach(stream, count + size + 1, [=] __device__(int64_t i) {
    bool isEntry = i < count;
    uint64_t own = isEntry ? least<uint64_t>(index[i], size) : i - count;
    int32_t before = 0;
    for (int64_t j = 0; j < count; ++j) {
      auto other = least<uint64_t>(index[j], size);
      before += other < own || (isEntry && other == own && j < i);
    }
    if (isEntry)
      position[before] = int32_t(i);
    else
      start[own] = before;
  });
  return {order, starts};
}

/// The keys are the updates' slices; skipped updates come last.
Sorted sortIntoRuns(Stream &stream, const Buffer &indices, int64_t size) {
  Indices index(indices);
  return sortBy(
      stream, indices.getNumElements(), countBits(size + 1),
      [=] __device__(int64_t i) { return least<uint64_t>(index[i], size); });
}

/// Where each of `size` slices, and then the skipped updates, start among
/// `count` sorted ones.
template <typename Slices>
Array<int32_t> findStarts(Stream &stream, Slices slices, int64_t count,
                          int64_t size) {
  Array<int32_t> starts = stream.allocate<int32_t>({size + 1});
  int32_t *start = starts.get();
  forEach(stream, size + 1, [=] __device__(int64_t slice) {
    start[slice] = int32_t(partitionPoint(
        0, count, [&](int64_t i) { return int64_t(slices[i]) < slice; }));
  });
  return starts;
}

template <typename T>
struct Reduction {
  using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

  __device__ Total getIdentity() const {
    if constexpr (std::is_integral_v<T>)
      return 0;
    else
      return mode == ScatterMode::Max       ? -HUGE_VAL
             : mode == ScatterMode::Min     ? HUGE_VAL
             : mode == ScatterMode::Product ? 1.0
                                            : 0.0;
  }
  __device__ Total combine(Total total, Total value) const {
    if (mode == ScatterMode::Sum)
      return total + value;
    if (mode == ScatterMode::Product)
      return total * value;
    bool replaces = mode == ScatterMode::Last || isnan(double(value)) ||
                    (mode == ScatterMode::Max ? value > total : value < total);
    return replaces ? value : total;
  }
  /// Adds the sorted updates [begin, end) of one outer and inner position.
  __device__ Total addRun(Total total, int64_t outer, int64_t column,
                          int64_t begin, int64_t end) const {
    const T *first = updates + outer * count * inner + column;
#pragma unroll 4
    for (int64_t i = begin; i < end; ++i)
      total = combine(total, Total(first[order[i] * inner]));
    return total;
  }

  const T *updates;
  const int32_t *order;
  int64_t count, inner;
  ScatterMode mode;
};

template <typename T>
void combineRuns(Stream &stream, const Sorted &runs, const Buffer &updates,
                 int axis, ScatterMode mode, const Buffer &result) {
  using Total = typename Reduction<T>::Total;
  int64_t outers = updates.getNumElements(0, axis), size = result.getSize(axis);
  int64_t count = updates.getSize(axis);
  int64_t inner = updates.getNumElements(axis + 1, updates.getRank());
  Reduction<T> reduction{updates.getData<T>(), runs.order.get(), count, inner,
                         mode};
  const uint64_t *slices = runs.keys.get();

  int64_t length = greatest<int64_t>(32, int64_t(std::sqrt(count)) / 2);
  int64_t chunks = count / length;
  Array<Total> partials = stream.allocate<Total>({outers, chunks, inner});
  Total *partial = partials.get();
  forEach(stream, partials.getNumElements(), [=] __device__(int64_t i) {
    int64_t begin = i / inner % chunks * length;
    if (slices[begin] == slices[begin + length - 1])
      partial[i] = reduction.addRun(reduction.getIdentity(), i / inner / chunks,
                                    i % inner, begin, begin + length);
  });

  Array<int32_t> starts = findStarts(stream, slices, count, size);
  const int32_t *start = starts.get();
  T *out = result.getData<T>();
  forEach(stream, result.getNumElements(), [=] __device__(int64_t i) {
    int64_t outer = i / inner / size, slice = i / inner % size;
    int64_t column = i % inner, next = start[slice], end = start[slice + 1];
    Total total = reduction.getIdentity();
    if (end - next >= length) {
      int64_t chunk = divideUp(next, length), lastChunk = end / length;
      total = reduction.addRun(total, outer, column, next, chunk * length);
      for (; chunk < lastChunk; ++chunk)
        total = reduction.combine(
            total, partial[(outer * chunks + chunk) * inner + column]);
      next = chunk * length;
    }
    out[i] = T(reduction.addRun(total, outer, column, next, end));
  });
}

template <typename T>
void combineDirectly(Stream &stream, const Buffer &indices,
                     const Buffer &updates, int axis, ScatterMode mode,
                     const Buffer &result) {
  int64_t count = updates.getSize(axis), size = result.getSize(axis);
  int64_t inner = updates.getNumElements(axis + 1, updates.getRank());
  Reduction<T> reduction{updates.getData<T>(), nullptr, count, inner, mode};
  Indices index(indices);
  T *out = result.getData<T>();
  forEach(stream, result.getNumElements(), [=] __device__(int64_t i) {
    const T *first =
        reduction.updates + i / inner / size * count * inner + i % inner;
    int64_t slice = i / inner % size;
    auto total = reduction.getIdentity();
    for (int64_t j = 0; j < count; ++j)
      if (index[j] == slice)
        total = reduction.combine(total, decltype(total)(first[j * inner]));
    out[i] = T(total);
  });
}

template <typename T>
int64_t findDifference(Stream &stream, const Buffer &lhs, const Buffer &rhs) {
  const T *left = lhs.getData<T>(), *right = rhs.getData<T>();
  return findFirst(stream, lhs.getNumElements(),
                   [=] __device__(int64_t i) { return left[i] != right[i]; });
}

template <typename T>
void copySlices(Stream &stream, const OverwriteArgs &args) {
  int axis = int(args.axis);
  int64_t count = args.slices.getSize(axis), size = args.base.getSize(axis);
  int64_t inner = args.base.getNumElements(axis + 1, args.base.getRank());
  const int64_t *indices = args.indices.getData<int64_t>();
  const T *in = args.slices.getData<T>();
  T *out = args.base.getData<T>();
  forEach(stream, args.slices.getNumElements(), [=] __device__(int64_t i) {
    int64_t slice = i / inner, index = indices[slice % count];
    if (index >= 0 && index < size)
      out[(slice / count * size + index) * inner + i % inner] = in[i];
  });
}

} // namespace

static Buffer combineByIndex(Stream &stream, const Buffer &indices,
                             const Buffer &updates, int axis, int64_t size,
                             ScatterMode mode) {
  SGRAD_ASSERT(indices.getNumElements() == updates.getSize(axis) &&
               "each slice needs an index");
  Shape shape = updates.getShape();
  shape[axis] = size;
  Buffer result = stream.allocate(updates.getElement(), shape);
  if (result.getNumElements() == 0)
    return result;
  auto combine = [&](auto zero) {
    using T = decltype(zero);
    if (isShort(indices.getNumElements(), result.getNumElements()))
      combineDirectly<T>(stream, indices, updates, axis, mode, result);
    else
      combineRuns<T>(stream, sortIntoRuns(stream, indices, size), updates, axis,
                     mode, result);
  };
  if (mode != ScatterMode::Sum)
    dispatchFloat(updates.getElement(), combine);
  else
    dispatchElement(updates.getElement(), combine);
  return result;
}

static bool areIdentical(CudaDevice &device, const AreIdenticalArgs &args) {
  return dispatchElement(args.lhs.getElement(), [&](auto zero) {
    return findDifference<decltype(zero)>(device.getStream(), args.lhs,
                                          args.rhs) < 0;
  });
}

static Buffer scatter(CudaDevice &device, const ScatterArgs &args) {
  return combineByIndex(device.getStream(), args.indices, args.updates,
                        int(args.axis), args.size, getScatterMode(args.kind));
}

static Buffer put(CudaDevice &device, const PutArgs &args) {
  return combineByIndex(device.getStream(), args.indices, args.updates,
                        /*axis=*/0, args.size, ScatterMode::Last);
}

static Buffer overwrite(CudaDevice &device, const OverwriteArgs &args) {
  dispatchElement(args.base.getElement(), [&](auto zero) {
    copySlices<decltype(zero)>(device.getStream(), args);
  });
  return args.base;
}

static GroupResults group(CudaDevice &device, const GroupArgs &args) {
  Stream &stream = device.getStream();
  int64_t count = args.indices.getNumElements();
  checkGroupable(count);
  if (args.sorted)
    return {stream.allocate<int32_t>({0}),
            findStarts(stream, Indices(args.indices), count, args.size)};
  if (isShort(count, args.size))
    return groupByCounting(stream, args.indices, args.size);
  Sorted runs = sortIntoRuns(stream, args.indices, args.size);
  return {runs.order, findStarts(stream, runs.keys.get(), count, args.size)};
}

static const RegisterKernels<areIdentical, group, overwrite, scatter, put>
    registration;

} // namespace sgrad::runtime::cuda
