//===- Spgemm.cpp - The product of two sparse matrices --------------------===//
//
// Gustavson's row-by-row product. Rows are found by search and columns through
// a hash table, so nothing is spent on an empty row or column. Each result is
// summed in f64, in the order of the left matrix's entries.
//
//===----------------------------------------------------------------------===//

#include "CPU/Algorithms.h"
#include "CPU/CPUPattern.h"
#include "SparseGrad/Runtime/Kernels/Pattern.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

namespace sgrad::runtime::cpu {
namespace {

struct Span {
  int32_t begin, end;
};

/// The entries of `matrix` in row `row` of the batch of `other`'s `entry`.
Span findRow(const Levels &matrix, const Levels &other, int64_t entry,
             int64_t row) {
  Span span{0, int32_t(matrix[0].size())};
  for (size_t level = 0; level + 1 < matrix.size(); ++level) {
    const int64_t *data = matrix[level].data();
    auto [begin, end] =
        std::equal_range(data + span.begin, data + span.end,
                         level + 2 < matrix.size() ? other[level][entry] : row);
    span = {int32_t(begin - data), int32_t(end - data)};
  }
  return span;
}

/// The pairs of entries that meet in a product, by stored row of `lhs`.
class Terms {
public:
  Terms(CPUDevice &device, const Pattern &lhs, const Pattern &rhs)
      : left(getLevels(device, lhs)), right(getLevels(device, rhs)),
        partners(device.allocateArray<Span>(lhs.getNumEntries())) {
    int64_t count = lhs.getNumEntries();
    Levels rows(left.begin(), left.end() - 1);
    starts = findAll(device, count + 1, [&](int64_t i) {
      return !i || i == count || compareEntries(rows, i - 1, rows, i);
    });
    device.forEach(count, 64, [&](int64_t i) {
      partners[i] = findRow(right, left, i, left.back()[i]);
    });
    for (Span span : partners)
      work += 8.0 * (1 + span.end - span.begin);
  }

  int64_t getNumRows() const { return starts.size() - 1; }
  int64_t getFirstEntry(int64_t row) const { return starts[row]; }
  double getWork() const { return work; }

  int64_t count(int64_t row) const {
    int64_t terms = 0;
    for (int64_t i = starts[row]; i < starts[row + 1]; ++i)
      terms += partners[i].end - partners[i].begin;
    return terms;
  }

  /// Calls `fn(left entry, right entry, column)`.
  template <typename Fn>
  void visit(int64_t row, const Fn &fn) const {
    const int64_t *columns = right.back().data();
    for (int64_t i = starts[row]; i < starts[row + 1]; ++i)
      for (int64_t j = partners[i].begin, end = partners[i].end; j < end; ++j)
        fn(i, j, columns[j]);
  }

private:
  const Levels &left, &right;
  Array<Span> partners;
  Array<int64_t> starts;
  double work = 0;
};

/// A sum for each column of one row, with open addressing.
class ColumnTable {
public:
  struct Slot {
    int64_t column;
    double sum;
  };
  static constexpr int64_t kFree = -1;

  explicit ColumnTable(CPUDevice &device) : device(device) {}

  void clear(int64_t maxColumns) {
    bits = countBits(maxColumns + 1) + 1;
    int64_t size = int64_t(1) << bits;
    if (slots.size() < size)
      slots = device.allocateArray<Slot>(size);
    std::fill_n(slots.data(), size, Slot{kFree, 0});
  }

  /// The slot of `column`, or the free one where it would go.
  Slot &find(int64_t column) const {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    uint64_t i = column * kGoldenRatio >> (64 - bits);
    while (slots[i].column != column && slots[i].column != kFree)
      i = (i + 1) & ((uint64_t(1) << bits) - 1);
    return slots[i];
  }

private:
  CPUDevice &device;
  Array<Slot> slots;
  int bits = 1;
};

} // namespace

static PatternRef multiply(CPUDevice &device, const MultiplyArgs &args) {
  Terms terms(device, args.lhs, args.rhs);
  int64_t numRows = terms.getNumRows();
  Shape shape = args.lhs.getShape();
  shape.back() = args.rhs.getShape().back();
  // Calls `visitRow(row, visitColumns)`, whose callback sees each column once.
  auto forEachRow = [&](const auto &visitRow) {
    device.parallelFor(
        numRows, terms.getWork(), [&](int64_t begin, int64_t end) {
          ColumnTable table(device);
          for (int64_t row = begin; row < end; ++row) {
            table.clear(std::min(terms.count(row), shape.back()));
            visitRow(row, [&](const auto &visitColumn) {
              terms.visit(row, [&](int64_t, int64_t, int64_t column) {
                if (std::exchange(table.find(column).column, column) != column)
                  visitColumn(column);
              });
            });
          }
        });
  };

  auto offsets = device.allocateArray<int64_t>(numRows + 1);
  offsets[0] = 0;
  forEachRow([&](int64_t row, const auto &visitColumns) {
    int64_t count = 0;
    visitColumns([&](int64_t) { ++count; });
    offsets[row + 1] = count;
  });
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  int64_t count = offsets[numRows];
  checkNumEntries(count);

  Levels levels(shape.size());
  for (Array<int64_t> &level : levels)
    level = device.allocateArray<int64_t>(count);
  forEachRow([&](int64_t row, const auto &visitColumns) {
    int64_t *begin = levels.back().data() + offsets[row], *end = begin;
    visitColumns([&](int64_t column) { *end++ = column; });
    std::sort(begin, end);
    for (size_t level = 0; level + 1 < levels.size(); ++level)
      std::fill_n(levels[level].data() + offsets[row], end - begin,
                  getLevels(device, args.lhs)[level][terms.getFirstEntry(row)]);
  });
  return makeRef<CPUPattern>(shape, count, std::move(levels));
}

static Buffer spgemm(CPUDevice &device, const SpgemmArgs &args) {
  Terms terms(device, args.lhs, args.rhs);
  const Levels &left = getLevels(device, args.lhs),
               &wanted = getLevels(device, args.mask);
  const Array<int64_t> &rows = left[left.size() - 2], &columns = wanted.back();
  Buffer result = device.allocateZeros(args.lhsValues.getElement(),
                                       {args.mask.getNumEntries()});
  dispatchFloat(result.getElement(), [&](auto zero) {
    using T = decltype(zero);
    const T *a = args.lhsValues.getData<T>(), *b = args.rhsValues.getData<T>();
    auto sumRows = [&](int64_t begin, int64_t end) {
      ColumnTable table(device);
      for (int64_t row = begin; row < end; ++row) {
        int64_t first = terms.getFirstEntry(row);
        Span span = findRow(wanted, left, first, rows[first]);
        if (span.begin == span.end)
          continue;
        table.clear(span.end - span.begin);
        for (int64_t k = span.begin; k < span.end; ++k)
          table.find(columns[k]).column = columns[k];
        // Terms outside the mask fall on free slots, which are never read.
        terms.visit(row, [&](int64_t i, int64_t j, int64_t column) {
          table.find(column).sum += double(a[i]) * b[j];
        });
        for (int64_t k = span.begin; k < span.end; ++k)
          result.getData<T>()[k] = T(table.find(columns[k]).sum);
      }
    };
    device.parallelFor(terms.getNumRows(), terms.getWork(), sumRows);
  });
  return result;
}

static const RegisterKernels<multiply, spgemm> registration;

} // namespace sgrad::runtime::cpu
