//===- Spgemm.cu - Products of two sparse matrices ------------------------===//

#include "CUDA/Device/Compaction.cuh"
#include "CUDA/Device/CudaDevice.h"
#include "CudaPattern.cuh"
#include "SparseGrad/Runtime/Kernels/Pattern.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

#include <numeric>

namespace sgrad::runtime::cuda {

/// The row of `matrix` that `entry` of `other` names by its batch and its
/// coordinate at `level`.
__device__ static Range findRow(const Coordinates &matrix,
                                const Coordinates &other, int64_t entry,
                                int level) {
  return matrix.findPrefix(matrix.rank - 1, [&](int i) {
    return other.at(i == matrix.rank - 2 ? level : i, entry);
  });
}

/// Lists the terms of the product and coalesces them, a batch at a time.
static PatternRef multiply(CudaDevice &device, const MultiplyArgs &args) {
  Stream &stream = device.getStream();
  Coordinates left = view(args.lhs), right = view(args.rhs);
  int last = left.rank - 1;
  Shape shape = args.lhs.getShape();
  shape.back() = args.rhs.getShape().back();
  Array<int64_t> starts = stream.allocate<int64_t>({left.count});
  int64_t *start = starts.get();
  Offsets terms = computeOffsets(stream, left.count, [=] __device__(int64_t i) {
    Range row = findRow(right, left, i, last);
    start[i] = row.begin;
    return row.getSize();
  });

  const int64_t *offsets = terms.get();
  PatternRef result =
      makeRef<CudaPattern>(shape, allocateList(stream, left.rank, 0));
  for (int64_t done = 0; done < terms.total;) {
    // Batches grow with the result, which keeps the cost of the unions linear.
    int64_t batch =
        greatest(greatest<int64_t>(stream.getScratchBytes() / 32, 1),
                 result->getNumEntries());
    Buffer list =
        allocateList(stream, left.rank, least(batch, terms.total - done));
    Coordinates to(list);
    forEach(stream, to.count, [=] __device__(int64_t term) {
      int64_t i = findSegment(offsets, left.count, done + term);
      to.copy(term, left, i);
      to.at(last, term) = right.at(last, start[i] + done + term - offsets[i]);
    });
    result = kernels::unite(device,
                            {*result, *coalesce(stream, list, shape).pattern});
    done += to.count;
  }
  return result;
}

/// A thread scans the shorter of a row and a column and searches the other, so
/// it sums by ascending inner index either way.
template <typename T>
static void multiplyAt(Stream &stream, const Pattern &lhs, const T *lhsValues,
                       const Selection &transposedRhs, const T *rhsValues,
                       const Pattern &mask, T *out) {
  Coordinates left = view(lhs), right = view(*transposedRhs.pattern);
  Coordinates wanted = view(mask);
  const auto *sources = transposedRhs.sources.getData<int64_t>();
  int last = left.rank - 1;
  forEach(stream, wanted.count, [=] __device__(int64_t entry) {
    Range walked = findRow(left, wanted, entry, last - 1);
    Range searched = findRow(right, wanted, entry, last);
    bool swapped = searched.getSize() < walked.getSize();
    if (swapped) {
      Range row = walked;
      walked = searched;
      searched = row;
    }
    const int64_t *keys = swapped ? &right.at(last, 0) : &left.at(last, 0);
    const int64_t *others = swapped ? &left.at(last, 0) : &right.at(last, 0);
    double sum = 0;
    for (int64_t i = walked.begin, j = searched.begin; i < walked.end; ++i) {
      j = partitionPoint(j, searched.end,
                         [&](int64_t k) { return others[k] < keys[i]; });
      if (j < searched.end && others[j] == keys[i])
        sum += Accumulator<T>(lhsValues[swapped ? j : i]) *
               rhsValues[sources[swapped ? i : j]];
    }
    out[entry] = T(sum);
  });
}

static Buffer spgemm(CudaDevice &device, const SpgemmArgs &args) {
  Stream &stream = device.getStream();
  Shape order(args.rhs.getRank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-2], order.end()[-1]);
  Selection transposed = kernels::permute(device, {args.rhs, order});
  Buffer result =
      stream.allocate(args.lhsValues.getElement(), {args.mask.getNumEntries()});
  dispatchFloat(result.getElement(), [&](auto zero) {
    using T = decltype(zero);
    multiplyAt(stream, args.lhs, args.lhsValues.getData<T>(), transposed,
               args.rhsValues.getData<T>(), args.mask, result.getData<T>());
  });
  return result;
}

static const RegisterKernels<multiply, spgemm> registration;

} // namespace sgrad::runtime::cuda
