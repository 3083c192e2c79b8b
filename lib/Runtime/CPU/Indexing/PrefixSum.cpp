//===- PrefixSum.cpp - Running sums ---------------------------------------===//
//
// A task sums a strip of neighbouring columns, from one end to the other.
//
//===----------------------------------------------------------------------===//

#include "CPU/Device/CPUDevice.h"
#include "SparseGrad/Runtime/Kernels/Indexing.h"

#include <algorithm>
#include <array>

namespace sgrad::runtime::cpu {

template <typename T>
static void sumPrefixes(CPUDevice &device, const PrefixSumArgs &args, T *out) {
  using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  constexpr int64_t kStrip = 64;
  const int64_t length = args.x.getSize(1), inner = args.x.getSize(2);
  const int64_t strips = divideCeil(inner, kStrip);
  const int64_t step = args.reverse ? -inner : inner;
  const T *in = args.x.getData<T>();
  double cost = 2.0 * length * std::min(inner, kStrip);
  device.forEach(args.x.getSize(0) * strips, cost, [&](int64_t task) {
    int64_t column = task % strips * kStrip;
    int64_t width = std::min(kStrip, inner - column);
    int64_t at =
        (task / strips * length + (args.reverse ? length - 1 : 0)) * inner +
        column;
    if (inner == 1) {
      Total total = 0;
      for (int64_t i = 0; i < length; ++i, at += step)
        out[at] = T(total += Total(in[at]));
      return;
    }
    std::array<Total, kStrip> totals{};
    for (int64_t i = 0; i < length; ++i, at += step)
      for (int64_t j = 0; j < width; ++j)
        out[at + j] = T(totals[j] += Total(in[at + j]));
  });
}

static Buffer prefixSum(CPUDevice &device, const PrefixSumArgs &args) {
  Buffer result = device.allocate(args.x.getElement(), args.x.getShape());
  if (result.getNumElements())
    dispatchElement(result.getElement(), [&](auto zero) {
      sumPrefixes(device, args, result.getData<decltype(zero)>());
    });
  return result;
}

static const RegisterKernels<prefixSum> registration;

} // namespace sgrad::runtime::cpu
