//===- SegmentGemm.cpp - Products with a matrix for each group of rows ----===//
//
// A task takes a run of one group's rows. The runs follow from the groups
// alone, so the result does not depend on the number of threads.
//
//===----------------------------------------------------------------------===//

#include "CPU/Device/Algorithms.h"
#include "CPU/Device/CPUDevice.h"
#include "Gemm.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace sgrad::runtime::cpu {
namespace {

struct Run {
  int64_t group;
  const int32_t *rows;
  int64_t count;

  /// A group's rows ascend.
  bool isContiguous() const { return rows[count - 1] - rows[0] < count; }
};

/// Cuts each group evenly into runs of at most `longest` rows.
std::vector<Run> listRuns(const Buffer &order, const Buffer &offsets,
                          int64_t longest) {
  std::vector<Run> runs;
  const int32_t *starts = offsets.getData<int32_t>();
  for (int64_t group = 0; group + 1 < offsets.getSize(0); ++group) {
    int64_t begin = starts[group], end = starts[group + 1];
    for (int64_t left = divideCeil(end - begin, longest); left > 0; --left) {
      int64_t count = divideCeil(end - begin, left);
      runs.push_back({group, order.getData<int32_t>() + begin, count});
      begin += count;
    }
  }
  return runs;
}

/// The run's rows of `matrix`, which are copied only if they lie apart.
template <typename T>
const T *gatherRows(const Buffer &matrix, Run run, std::vector<T> &scratch) {
  const int64_t width = matrix.getSize(1);
  if (run.isContiguous())
    return matrix.getData<T>() + run.rows[0] * width;
  scratch.resize(std::max<size_t>(scratch.size(), run.count * width));
  for (int64_t i = 0; i < run.count; ++i)
    std::copy_n(matrix.getData<T>() + run.rows[i] * width, width,
                &scratch[i * width]);
  return scratch.data();
}

template <typename T>
void multiplyRows(CPUDevice &device, const SegmentGemmArgs &args,
                  const Buffer &result) {
  // Enough to repay packing the matrix, and few enough to stay in cache.
  constexpr int64_t kLongestRun = 384;
  const int64_t k = args.rows.getSize(1), n = result.getSize(1);
  std::vector<Run> runs = listRuns(args.order, args.offsets, kLongestRun);
  auto multiply = [&](int64_t begin, int64_t end) {
    std::vector<T> factors, products;
    for (int64_t task = begin; task < end; ++task) {
      Run run = runs[task];
      T *out = result.getData<T>() + run.rows[0] * n;
      if (!run.isContiguous()) {
        products.resize(kLongestRun * n);
        out = products.data();
      }
      getSerialProducts<T>().multiply(
          run.count, n, k, {gatherRows(args.rows, run, factors), k},
          {args.matrices.getData<T>() + run.group * k * n,
           args.matrices.getSize(2), args.transposed},
          out, n, nullptr);
      for (int64_t i = 0; i < run.count && !run.isContiguous(); ++i)
        std::copy_n(out + i * n, n, result.getData<T>() + run.rows[i] * n);
    }
  };
  device.parallelFor(int64_t(runs.size()), double(k) * result.getNumElements(),
                     multiply);
}

template <typename T>
void sumOuterProducts(CPUDevice &device, const SegmentOuterArgs &args,
                      const Buffer &result) {
  const int64_t k = args.lhs.getSize(1), n = args.rhs.getSize(1);
  // With this many rows, a run's partial sum is smaller than its factors.
  const int64_t longest = std::max<int64_t>(512, 2 * std::min(k, n));
  std::vector<Run> runs = listRuns(args.order, args.offsets, longest);
  // A group's first run writes the result, and each later one a partial sum.
  std::vector<int64_t> firstPartials(result.getSize(0) + 1);
  std::vector<int64_t> partialOf(runs.size(), -1);
  int64_t numPartials = 0;
  for (size_t task = 1; task < runs.size(); ++task)
    if (runs[task].group == runs[task - 1].group) {
      partialOf[task] = numPartials++;
      ++firstPartials[runs[task].group + 1];
    }
  std::partial_sum(firstPartials.begin(), firstPartials.end(),
                   firstPartials.begin());
  Array<T> partials =
      device.allocateArray<T>(checkedProduct(numPartials, k * n));

  auto multiply = [&](int64_t begin, int64_t end) {
    std::vector<T> left, right;
    for (int64_t task = begin; task < end; ++task) {
      Run run = runs[task];
      T *out = partialOf[task] < 0 ? result.getData<T>() + run.group * k * n
                                   : &partials[partialOf[task] * k * n];
      getSerialProducts<T>().multiply(
          k, n, run.count, {gatherRows(args.lhs, run, left), k, true},
          {gatherRows(args.rhs, run, right), n}, out, n, nullptr);
    }
  };
  device.parallelFor(int64_t(runs.size()),
                     double(n) * args.lhs.getNumElements(), multiply);
  double cost = double(n) * numPartials / result.getSize(0) + 1;
  device.forEach(result.getSize(0) * k, cost, [&](int64_t row) {
    T *out = result.getData<T>() + row * n;
    for (int64_t p = firstPartials[row / k]; p < firstPartials[row / k + 1];
         ++p)
      for (int64_t j = 0; j < n; ++j)
        out[j] += partials[(p * k + row % k) * n + j];
  });
}

} // namespace

static Buffer segmentGemm(CPUDevice &device, const SegmentGemmArgs &args) {
  Shape shape{args.rows.getSize(0),
              args.matrices.getSize(args.transposed ? 1 : 2)};
  if (!args.rows.getNumElements() || !shape[1])
    return device.allocateZeros(args.rows.getElement(), shape);
  Buffer result = device.allocate(args.rows.getElement(), shape);
  dispatchFloat(result.getElement(), [&](auto zero) {
    multiplyRows<decltype(zero)>(device, args, result);
  });
  return result;
}

static Buffer segmentOuter(CPUDevice &device, const SegmentOuterArgs &args) {
  Buffer result = device.allocateZeros(
      args.lhs.getElement(),
      {args.offsets.getSize(0) - 1, args.lhs.getSize(1), args.rhs.getSize(1)});
  if (result.getNumElements())
    dispatchFloat(result.getElement(), [&](auto zero) {
      sumOuterProducts<decltype(zero)>(device, args, result);
    });
  return result;
}

static const RegisterKernels<segmentGemm, segmentOuter> registration;

} // namespace sgrad::runtime::cpu
