//===- PrefixSum.cu - Running sums ----------------------------------------===//
//
// Each column is cut into about sqrt(n) chunks. One kernel sums each chunk, and
// a second runs through it from the sum of the chunks before, so the order is
// fixed.
//
//===----------------------------------------------------------------------===//

#include "CUDA/Device/CudaDevice.h"
#include "CUDA/Device/Launch.cuh"
#include "SparseGrad/Runtime/Kernels/Indexing.h"

#include <cmath>

namespace sgrad::runtime::cuda {
namespace {

/// Thread i has one chunk of one column.
struct Chunks {
  template <typename Fn>
  __device__ void forEachPosition(int64_t i, Fn fn) const {
    int64_t outer = i / inner / count, begin = i / inner % count * size;
    for (int64_t k = begin; k < least(begin + size, length); ++k)
      fn((outer * length + (reverse ? length - 1 - k : k)) * inner + i % inner);
  }

  int64_t length, inner, size, count;
  bool reverse;
};

template <typename T>
void sumPrefixes(Stream &stream, const PrefixSumArgs &args, T *out) {
  using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  int64_t length = args.x.getSize(1), inner = args.x.getSize(2);
  int64_t size = greatest<int64_t>(32, int64_t(std::sqrt(length)));
  Chunks chunks{length, inner, size, divideUp(length, size), args.reverse};
  Array<Total> sums =
      stream.allocate<Total>({args.x.getSize(0), chunks.count, inner});
  Total *sum = sums.get();
  const T *in = args.x.getData<T>();
  forEach(stream, sums.getNumElements(), [=] __device__(int64_t i) {
    Total total = 0;
    chunks.forEachPosition(i, [&](int64_t at) { total += Total(in[at]); });
    sum[i] = total;
  });
  forEach(stream, sums.getNumElements(), [=] __device__(int64_t i) {
    Total total = 0;
    for (int64_t before = i / inner % chunks.count; before > 0; --before)
      total += sum[i - before * inner];
    chunks.forEachPosition(
        i, [&](int64_t at) { out[at] = T(total += Total(in[at])); });
  });
}

} // namespace

static Buffer prefixSum(CudaDevice &device, const PrefixSumArgs &args) {
  Buffer result = device.allocate(args.x.getElement(), args.x.getShape());
  if (result.getNumElements())
    dispatchElement(result.getElement(), [&](auto zero) {
      sumPrefixes(device.getStream(), args, result.getData<decltype(zero)>());
    });
  return result;
}

static const RegisterKernels<prefixSum> registration;

} // namespace sgrad::runtime::cuda
