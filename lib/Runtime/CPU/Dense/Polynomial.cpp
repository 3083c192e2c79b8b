//===- Polynomial.cpp - Sparse polynomials of each row --------------------===//
//
// The terms are read from a table, so thousands of them cost no compile time.
// Each is applied to a register tile of rows and channels, which repays looking
// it up. A row's bits do not depend on its place in the tile.
//
//===----------------------------------------------------------------------===//

#include "Polynomial.h"
#include "CPU/Device/CPUDevice.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Dense/Polynomial.cpp"
#include <hwy/foreach_target.h>

#include "CPU/Device/Simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {
namespace {

using Run = EvaluatePolynomialArgs::Run;

/// The vectors in a tile. There is a sum and a product for each, and with 16
/// registers some spill, which costs less than looking terms up more often.
constexpr int kTile = 8;

/// Takes a few rows through all terms, so that they stay in the nearest cache.
template <typename T>
class Evaluator {
public:
  explicit Evaluator(const EvaluatePolynomialArgs &args)
      : args(args), rows(args.matrices.size() * kTile) {}

  void run(int64_t begin, int64_t end) {
    const int64_t step = countRows();
    for (int64_t row = begin; row < end; row += step) {
      select(row, std::min(step, end - row));
      for (firstTerm = 0; firstTerm < args.numTerms; firstTerm = endTerm) {
        int64_t result = *getTerm(firstTerm);
        endTerm = firstTerm + 1;
        while (endTerm < args.numTerms && *getTerm(endTerm) == result)
          ++endTerm;
        addChannels<hn::ScalableTag<T>, kTile>(args.runs[result], 0);
      }
    }
  }

private:
  const int64_t *getTerm(int64_t number) const {
    return args.terms + number * (args.degree + 1);
  }

  /// As many as the narrowest tile has.
  int64_t countRows() const {
    constexpr int64_t kVector = kLanes<hn::ScalableTag<T>>;
    int64_t counts = kTile * kVector;
    for (int64_t term = 0; term < args.numTerms; ++term)
      counts |= args.runs[*getTerm(term)].count;
    return kTile * kVector / std::max(counts & -counts, kVector);
  }

  /// The last row stands in for those that are missing.
  void select(int64_t first, int64_t count) {
    numRows = count;
    for (size_t k = 0; k < args.matrices.size(); ++k) {
      int64_t width = args.matrices[k].getSize(1);
      T *data = args.matrices[k].template getData<T>() + first * width;
      for (int64_t i = 0; i < kTile; ++i)
        rows[k * kTile + i] = data + std::min(i, count - 1) * width;
      if (k >= args.numOperands)
        std::fill_n(data, count * width, T(0));
    }
  }

  /// From `channel` on, in ever narrower tiles.
  template <typename D, int kVectors>
  HWY_INLINE void addChannels(const Run &result, int64_t channel) {
    constexpr int64_t kWidth = kVectors * kLanes<D>;
    for (; channel + kWidth <= result.count; channel += kWidth)
      for (int64_t row = 0; row < numRows; row += kTile / kVectors)
        addTile<D, kVectors>(result, row, channel);
    if (channel == result.count)
      return;
    if constexpr (kVectors > 1)
      addChannels<D, kVectors / 2>(result, channel);
    else if constexpr (kLanes<D> > 1)
      addChannels<hn::CappedTag<T, std::max<int>(kLanes<D> / 4, 1)>, 1>(
          result, channel);
  }

  template <typename D, int kVectors>
  HWY_NOINLINE void addTile(const Run &result, int64_t row, int64_t channel) {
    constexpr D d;
    constexpr int kRows = kTile / kVectors;
    hn::Vec<D> sums[kTile], products[kTile], scales[kRows];
    SGRAD_UNROLL
    for (int i = 0; i < kTile; ++i)
      sums[i] = hn::Zero(d);
    T *const *const starts = rows.data() + row;
    const Run *const runs = args.runs;
    for (int64_t term = firstTerm; term < endTerm; ++term) {
      const int64_t *factor = getTerm(term) + 1, *end = factor + args.degree;
      SGRAD_UNROLL
      for (int r = 0; r < kRows; ++r)
        scales[r] = hn::Set(d, T(args.coefficients[term]));
      for (; factor < end && *factor >= 0 && !runs[*factor].step; ++factor) {
        const Run &run = runs[*factor];
        SGRAD_UNROLL
        for (int r = 0; r < kRows; ++r)
          scales[r] = hn::Mul(
              scales[r], hn::Set(d, starts[run.matrix * kTile + r][run.first]));
      }
      SGRAD_UNROLL
      for (int i = 0; i < kTile; ++i)
        products[i] = scales[i / kVectors];
      for (; factor < end && *factor >= 0; ++factor) {
        const Run &run = runs[*factor];
        T *const *from = starts + run.matrix * kTile;
        int64_t offset = run.first + channel * run.step, stride = kLanes<D>;
        T *copies[kRows];
        if (HWY_UNLIKELY(run.step != 1)) {
          pack(from, offset, run.step, kRows, kVectors * stride, copies);
          from = copies;
          offset = 0;
        }
        SGRAD_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const T *vectors = keepAddress(from[r] + offset);
          SGRAD_UNROLL
          for (int v = 0; v < kVectors; ++v)
            products[r * kVectors + v] = hn::Mul(
                products[r * kVectors + v], hn::LoadU(d, vectors + v * stride));
        }
      }
      SGRAD_UNROLL
      for (int i = 0; i < kTile; ++i)
        sums[i] = hn::Add(sums[i], products[i]);
    }

    SGRAD_UNROLL
    for (int r = 0; r < kRows; ++r)
      if (row + r < numRows)
        store<D, kVectors>(sums + r * kVectors, result.step,
                           starts[result.matrix * kTile + r] + result.first +
                               channel * result.step);
  }

  HWY_INLINE void pack(T *const *from, int64_t offset, int64_t step, int count,
                       int64_t width, T **copies) {
    for (int r = 0; r < count; ++r) {
      copies[r] = scratch + r * width;
#pragma GCC unroll 1
      for (int64_t c = 0; c < width; ++c)
        keepAddress(copies[r] + c)[0] = from[r][offset + c * step];
    }
  }

  template <typename D, int kVectors>
  HWY_INLINE void store(const hn::Vec<D> *sums, int64_t step, T *to) {
    constexpr D d;
    if (step == 0) {
      hn::Vec<D> total = sums[0];
      SGRAD_UNROLL
      for (int v = 1; v < kVectors; ++v)
        total = hn::Add(total, sums[v]);
      *to += sumLanes(d, total);
    } else if (step == 1) {
      SGRAD_UNROLL
      for (int v = 0; v < kVectors; ++v)
        hn::StoreU(hn::Add(hn::LoadU(d, to + v * kLanes<D>), sums[v]), d,
                   to + v * kLanes<D>);
    } else {
      SGRAD_UNROLL
      for (int v = 0; v < kVectors; ++v)
        hn::StoreU(sums[v], d, scratch + v * kLanes<D>);
#pragma GCC unroll 1
      for (int64_t c = 0; c < kVectors * kLanes<D>; ++c)
        keepAddress(to + c * step)[0] += scratch[c];
    }
  }

  const EvaluatePolynomialArgs &args;
  /// For each matrix, where the current rows start.
  std::vector<T *> rows;
  int64_t numRows = 0;
  /// The terms of the current run of a result.
  int64_t firstTerm = 0, endTerm = 0;
  /// For columns that are not adjacent.
  T scratch[kTile * kLanes<hn::ScalableTag<T>>];
};

void evaluateRows(const EvaluatePolynomialArgs &args, int64_t begin,
                  int64_t end) {
  dispatchFloat(args.matrices.front().getElement(), [&](auto zero) {
    Evaluator<decltype(zero)>(args).run(begin, end);
  });
}

} // namespace
} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(evaluateRows);

static void evaluatePolynomial(CPUDevice &device,
                               const EvaluatePolynomialArgs &args) {
  constexpr int64_t kTaskRows = 8;
  int64_t numRows = args.matrices.front().getSize(0), work = 0;
  for (int64_t term = 0; term < args.numTerms; ++term)
    work += args.runs[args.terms[term * (args.degree + 1)]].count;
  device.parallelFor(
      divideCeil(numRows, kTaskRows), double(numRows) * double(work),
      [&](int64_t begin, int64_t end) {
        HWY_DYNAMIC_DISPATCH(evaluateRows)
        (args, begin * kTaskRows, std::min(end * kTaskRows, numRows));
      });
}

static const RegisterKernels<evaluatePolynomial> registration;

} // namespace sgrad::runtime::cpu
#endif
