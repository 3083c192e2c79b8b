//===- SpmmArgBest.cpp - The winning term of each row ---------------------===//

#include "CPU/CompressedRows.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/SpmmArgBest.cpp"
#include <hwy/foreach_target.h>

#include "CPU/Simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {
namespace {

/// Finds, for `width` features, which of the entries [begin, end) has the
/// largest `sign * values[entry * heads] * x[column * heads * width]`.
template <typename D, typename T>
void findBest(D d, const int32_t *columns, int64_t begin, int64_t end,
              const T *values, Accumulator<T> sign, const T *x, int64_t heads,
              int64_t width, int64_t *out) {
  using A = Accumulator<T>;
  constexpr int64_t lanes = kLanes<D>;
  if constexpr (lanes > 1)
    if (width < lanes)
      return findBest(hn::CappedTag<A, lanes / 2>(), columns, begin, end,
                      values, sign, x, heads, width, out);
  hn::RebindToSigned<D> di;
  for (int64_t next = 0; next < width; next += lanes) {
    int64_t start = std::min(next, width - lanes);
    auto best = hn::Set(d, -std::numeric_limits<A>::infinity());
    auto winner = hn::Set(di, begin);
    for (int64_t i = begin; i < end; ++i) {
      auto term =
          hn::Mul(hn::Set(d, values ? sign * values[i * heads] : sign),
                  loadWidened(d, x + columns[i] * heads * width + start));
      auto wins = hn::AndNot(hn::Le(term, best), hn::Eq(best, best));
      best = hn::IfThenElse(wins, term, best);
      winner = hn::IfThenElse(hn::RebindMask(di, wins), hn::Set(di, i), winner);
    }
    hwy::MakeSigned<A> winners[lanes];
    hn::StoreU(winner, di, winners);
    std::copy_n(winners, lanes, out + start);
  }
}

template <typename T>
void findBestInRow(const CompressedRows &matrix, int64_t row, const T *values,
                   Accumulator<T> sign, const T *x, int64_t heads,
                   int64_t width, int64_t *out) {
  int64_t begin = matrix.offsets[row], end = matrix.offsets[row + 1];
  if (begin == end)
    return std::fill(out, out + heads * width, -1);
  for (int64_t head = 0; head < heads; ++head)
    findBest(hn::ScalableTag<Accumulator<T>>(), matrix.columns.data(), begin,
             end, values ? values + head : nullptr, sign, x + head * width,
             heads, width, out + head * width);
}

void findBestInRows(const CompressedRows &matrix, const Buffer &values,
                    const Buffer &x, bool largest, int64_t heads, int64_t *out,
                    int64_t begin, int64_t end) {
  int64_t width = x.getSize(-1);
  dispatchFloat(x.getElement(), [&](auto zero) {
    using T = decltype(zero);
    for (int64_t row = begin; row < end; ++row)
      findBestInRow<T>(matrix, row, values.getData<T>(), largest ? 1 : -1,
                       x.getData<T>(), heads, width, out + row * heads * width);
  });
}

} // namespace
} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(findBestInRows);

static Buffer spmmArgBest(CPUDevice &device, const SpmmArgBestArgs &args) {
  const Buffer &x = args.x;
  const CompressedRows &matrix = getCompressedRows(device, args.pattern);
  Buffer result = device.allocate(SGRAD_I64, getProductShape(args.pattern, x));
  int64_t heads = x.getNumElements(args.pattern.getRank() - 1, x.getRank() - 1);
  parallelForRows(device, matrix, 2.0 * heads * x.getSize(-1),
                  [&](int64_t begin, int64_t end) {
                    HWY_DYNAMIC_DISPATCH(findBestInRows)
                    (matrix, args.values, x, args.largest, heads,
                     result.getData<int64_t>(), begin, end);
                  });
  return result;
}

static const RegisterKernels<spmmArgBest> registration;

} // namespace sgrad::runtime::cpu
#endif
