//===- Spgemm.cpp - The product of two sparse matrices --------------------===//
//
// Gustavson's row-by-row product. A row's columns are collected in a bitmap, 64
// at a time, which gives them in order without a sort. Its values are summed in
// a dense row, in the order of the left matrix's entries. A batch, or a matrix
// whose rows or columns are mostly empty, is first renumbered without those.
//
//===----------------------------------------------------------------------===//

#include "CPU/Device/Algorithms.h"
#include "CompressedRows.h"
#include "SparseGrad/Runtime/Kernels/Pattern.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

namespace sgrad::runtime::cpu {
namespace {

/// The entries of `matrix` in row `row` of the batch of `other`'s `entry`.
std::pair<int32_t, int32_t> findRow(const Levels &matrix, const Levels &other,
                                    int64_t entry, int64_t row) {
  std::pair<int32_t, int32_t> span{0, matrix[0].size()};
  for (size_t level = 0; level + 1 < matrix.size(); ++level) {
    const int64_t *data = matrix[level].data();
    auto [begin, end] =
        std::equal_range(data + span.first, data + span.second,
                         level + 2 < matrix.size() ? other[level][entry] : row);
    span = {begin - data, end - data};
  }
  return span;
}

/// The offsets of the rows that have entries, and then of one empty row.
CompressedRows findStoredRows(CPUDevice &device, const Levels &matrix) {
  int64_t count = matrix[0].size();
  Levels rows(matrix.begin(), matrix.end() - 1);
  Array<int64_t> starts = findAll(device, count, [&](int64_t i) {
    return !i || compareEntries(rows, i - 1, rows, i);
  });
  CompressedRows stored;
  stored.numRows = starts.size() + 1;
  stored.offsets = tabulate<int32_t>(device, starts.size() + 2, [&](int64_t i) {
    return i < starts.size() ? starts[i] : count;
  });
  return stored;
}

/// The position of `value` in `sorted`, or else the size of that.
template <typename T>
int32_t findPosition(const Array<T> &sorted, int64_t value) {
  const T *found = std::lower_bound(sorted.begin(), sorted.end(), value);
  bool isThere = found < sorted.end() && *found == value;
  return int32_t(isThere ? found - sorted.begin() : sorted.size());
}

/// The operands of a product, as two matrices.
struct Factors {
  Factors(CPUDevice &device, const Pattern &lhs, const Pattern &rhs);

  /// Calls `fn(workspace, row)` for each row. Each thread makes one workspace,
  /// and takes runs of rows with about as many terms as the others.
  template <typename Make, typename Fn>
  void forEachRow(const Make &makeWorkspace, const Fn &fn) const {
    constexpr int64_t kRunWork = 1 << 14;
    std::atomic<int64_t> next(0);
    const int64_t work = workBefore[left.numRows];
    auto findRun = [&](int64_t before) {
      return std::lower_bound(workBefore.begin(), workBefore.end() - 1,
                              before) -
             workBefore.begin();
    };
    device.parallelFor(
        device.getNumThreads(), 4.0 * work, [&](int64_t, int64_t) {
          if (next >= work)
            return;
          auto workspace = makeWorkspace();
          for (int64_t first; (first = next.fetch_add(kRunWork)) < work;)
            for (int64_t row = findRun(first), end = findRun(first + kRunWork);
                 row < end; ++row)
              fn(workspace, row);
        });
  }

  CPUDevice &device;
  CompressedRows left, right;
  /// If they are renumbered: the column of `rhs` that each of `right`'s is.
  Array<int64_t> columns;
  bool isRenumbered;

private:
  void renumber(const Pattern &lhs, const Pattern &rhs);

  Array<int64_t> workBefore;
};

Factors::Factors(CPUDevice &device, const Pattern &lhs, const Pattern &rhs)
    : device(device) {
  const int64_t mostLines = std::min(
      4 * (lhs.getNumEntries() + rhs.getNumEntries()) + 1024, kMaxEntries - 1);
  isRenumbered =
      lhs.getRank() > 2 || std::max({lhs.getShape()[0], rhs.getShape()[0],
                                     rhs.getShape()[1]}) > mostLines;
  if (isRenumbered) {
    renumber(lhs, rhs);
  } else {
    left = getCompressedRows(device, lhs);
    right = getCompressedRows(device, rhs);
  }

  workBefore = device.allocateArray<int64_t>(left.numRows + 1);
  workBefore[0] = 0;
  const int32_t *inner = left.columns.data(), *offsets = right.offsets.data();
  parallelForRows(device, left, 4, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      int64_t work = 8;
      for (int32_t i = left.offsets[row], last = left.offsets[row + 1];
           i < last; ++i)
        work += int64_t(8) + offsets[inner[i] + 1] - offsets[inner[i]];
      workBefore[row + 1] = work;
    }
  });
  std::partial_sum(workBefore.begin(), workBefore.end(), workBefore.begin());
}

void Factors::renumber(const Pattern &lhs, const Pattern &rhs) {
  const Levels &a = getLevels(device, lhs), &b = getLevels(device, rhs);
  const int64_t count = rhs.getNumEntries();
  Coalesced distinct = device.fromCoordinates(
      b.back().getBuffer().reshape({1, count}), {rhs.getShape().back()});
  const int64_t *positions = distinct.positions.getData<int64_t>();
  columns = getLevels(device, *distinct.pattern)[0];
  right = findStoredRows(device, b);
  right.numColumns = columns.size();
  right.columns =
      tabulate<int32_t>(device, count, [=](int64_t i) { return positions[i]; });

  left = findStoredRows(device, a);
  left.columns = device.allocateArray<int32_t>(lhs.getNumEntries());
  device.forEach(lhs.getNumEntries(), 128, [&](int64_t i) {
    auto [begin, end] = findRow(b, a, i, a.back()[i]);
    left.columns[i] = findPosition(right.offsets, begin < end ? begin : count);
  });
}

/// The words of 64 columns in which each row of a matrix has entries.
struct RowBitmaps {
  RowBitmaps(CPUDevice &device, const CompressedRows &matrix);

  /// Where each row's words start.
  Array<int32_t> offsets;
  /// Which word of its row each one is, and its bits.
  Array<int32_t> words;
  Array<uint64_t> bits;
};

RowBitmaps::RowBitmaps(CPUDevice &device, const CompressedRows &matrix)
    : offsets(device.allocateArray<int32_t>(matrix.numRows + 1)) {
  const int32_t *starts = matrix.offsets.data();
  const int32_t *columns = matrix.columns.data();
  offsets[0] = 0;
  parallelForRows(device, matrix, 2, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      int32_t numWords = starts[row] < starts[row + 1];
      for (int64_t i = int64_t(starts[row]) + 1; i < starts[row + 1]; ++i)
        numWords += columns[i] >> 6 != columns[i - 1] >> 6;
      offsets[row + 1] = numWords;
    }
  });
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());

  words = device.allocateArray<int32_t>(offsets[matrix.numRows]);
  bits = device.allocateArray<uint64_t>(words.size());
  parallelForRows(device, matrix, 6, [&](int64_t begin, int64_t end) {
    int32_t *ownWords = words.data();
    uint64_t *ownBits = bits.data();
    for (int64_t row = begin; row < end; ++row) {
      int32_t at = offsets[row] - 1, word = -1;
      uint64_t set = 0;
      for (int32_t i = starts[row], last = starts[row + 1]; i < last; ++i) {
        bool isSame = std::exchange(word, columns[i] >> 6) == columns[i] >> 6;
        at += !isSame;
        set = (set & -uint64_t(isSame)) | uint64_t(1) << (columns[i] & 63);
        ownWords[at] = word;
        ownBits[at] = set;
      }
    }
  });
}

/// The columns of one row of a product, as a bitmap. It is clear between rows.
class ColumnSet {
public:
  ColumnSet(const Factors &factors, const RowBitmaps &right)
      : device(factors.device), left(factors.left), right(right),
        bitmap(allocateBits(factors.right.numColumns)),
        summary(allocateBits(bitmap.size())),
        used(device.allocateArray<int32_t>(bitmap.size() + 1)) {}

  int64_t count(int64_t row) {
    int64_t total = 0;
    for (int64_t k = 0, end = collect(row); k < end; ++k)
      total += __builtin_popcountll(std::exchange(bitmap[used[k]], 0));
    return total;
  }

  /// Writes the columns in order.
  void list(int64_t row, int32_t *out) {
    int64_t numUsed = collect(row);
    sortUsed(numUsed);
    for (int64_t k = 0; k < numUsed; ++k)
      out = listBits(std::exchange(bitmap[used[k]], 0), 64 * used[k], out);
  }

private:
  Array<uint64_t> allocateBits(int64_t count) const {
    return Array<uint64_t>(
        device.allocateZeros(SGRAD_I64, {divideCeil(count, 64)}));
  }

  /// `bits` is not zero.
  static int32_t *listBits(uint64_t bits, int32_t first, int32_t *out) {
    do
      *out++ = first + __builtin_ctzll(bits);
    while (bits &= bits - 1);
    return out;
  }

  /// Sets the row's bits, and returns how many words that has `used`.
  int64_t collect(int64_t row) {
    const int32_t *inner = left.columns.data(), *offsets = right.offsets.data();
    const int32_t *words = right.words.data();
    const uint64_t *bits = right.bits.data();
    uint64_t *set = bitmap.data();
    int32_t *next = used.data();
    for (int64_t i = left.offsets[row], last = left.offsets[row + 1]; i < last;
         ++i) {
      for (int64_t k = offsets[inner[i]], end = offsets[inner[i] + 1]; k < end;
           ++k) {
        int32_t word = *next = words[k];
        uint64_t before = set[word];
        set[word] = before | bits[k];
        next += before == 0;
      }
    }
    return next - used.data();
  }

  /// Through a bitmap of the words, unless they are too few to repay its scan.
  void sortUsed(int64_t count) {
    int32_t *next = used.data();
    if (16 * count < summary.size())
      return std::sort(next, next + count);
    uint64_t *set = summary.data();
    for (int64_t k = 0; k < count; ++k)
      set[next[k] >> 6] |= uint64_t(1) << (next[k] & 63);
    for (int32_t k = 0, *end = next + count; next < end; ++k)
      if (set[k])
        next = listBits(std::exchange(set[k], 0), 64 * k, next);
  }

  CPUDevice &device;
  const CompressedRows &left;
  const RowBitmaps &right;
  Array<uint64_t> bitmap, summary;
  Array<int32_t> used;
};

/// The entries of a mask, by the rows and columns of `Factors`.
struct Mask {
  Mask(const Factors &factors, const Pattern &lhs, const Pattern &mask);

  Array<int32_t> begins, columns;
  const int32_t *ends;

private:
  Array<int32_t> ownEnds;
};

Mask::Mask(const Factors &factors, const Pattern &lhs, const Pattern &mask) {
  CPUDevice &device = factors.device;
  if (!factors.isRenumbered) {
    const CompressedRows &rows = getCompressedRows(device, mask);
    begins = rows.offsets;
    ends = begins.data() + 1;
    columns = rows.columns;
    return;
  }
  const Levels &left = getLevels(device, lhs), &own = getLevels(device, mask);
  const int64_t last = factors.left.numRows - 1;
  begins = device.allocateArray<int32_t>(last + 1);
  ownEnds = device.allocateArray<int32_t>(last + 1);
  ends = ownEnds.data();
  begins[last] = ownEnds[last] = 0;
  device.forEach(last, 128, [&](int64_t row) {
    int64_t entry = factors.left.offsets[row];
    std::tie(begins[row], ownEnds[row]) =
        findRow(own, left, entry, left[left.size() - 2][entry]);
  });
  columns = tabulate<int32_t>(device, mask.getNumEntries(), [&](int64_t i) {
    return findPosition(factors.columns, own.back()[i]);
  });
}

} // namespace

static PatternRef multiply(CPUDevice &device, const MultiplyArgs &args) {
  Factors factors(device, args.lhs, args.rhs);
  RowBitmaps bitmaps(device, factors.right);
  auto makeSet = [&] { return ColumnSet(factors, bitmaps); };
  CompressedRows product;
  product.numRows = factors.left.numRows;
  product.numColumns = factors.right.numColumns;
  product.offsets = device.allocateArray<int32_t>(product.numRows + 1);
  product.offsets[0] = 0;
  factors.forEachRow(makeSet, [&](ColumnSet &set, int64_t row) {
    product.offsets[row + 1] = int32_t(set.count(row));
  });
  int64_t count = 0;
  for (int32_t &offset : product.offsets)
    offset = int32_t(count += offset);
  checkNumEntries(count);

  product.columns = allocateColumns(device, count);
  factors.forEachRow(makeSet, [&](ColumnSet &set, int64_t row) {
    set.list(row, &product.columns[product.offsets[row]]);
  });
  if (!factors.isRenumbered)
    return makePattern(product);

  Array<int64_t> rows =
      expandOffsets(device, product.offsets.data(), product.numRows);
  Levels levels = getLevels(device, args.lhs);
  levels.pop_back();
  for (Array<int64_t> &level : levels)
    level = tabulate<int64_t>(device, count, [&](int64_t i) {
      return level[factors.left.offsets[rows[i]]];
    });
  levels.push_back(tabulate<int64_t>(device, count, [&](int64_t i) {
    return factors.columns[product.columns[i]];
  }));
  Shape shape = args.lhs.getShape();
  shape.back() = args.rhs.getShape().back();
  return makeRef<CPUPattern>(shape, count, std::move(levels));
}

template <typename T>
static void sumRows(const Factors &factors, const Mask &mask, const T *a,
                    const T *b, T *result) {
  const int32_t *starts = factors.left.offsets.data();
  const int32_t *inner = factors.left.columns.data();
  const int32_t *offsets = factors.right.offsets.data();
  const int32_t *columns = factors.right.columns.data();
  const int32_t *wanted = mask.columns.data();
  auto makeSums = [&] {
    return factors.device.allocateArray<double>(factors.right.numColumns + 1);
  };
  factors.forEachRow(makeSums, [&](Array<double> &workspace, int64_t row) {
    const int64_t begin = mask.begins[row], end = mask.ends[row];
    if (begin == end)
      return;
    // Terms outside the mask fall on sums that are never read.
    double *sums = workspace.data();
    for (int64_t k = begin; k < end; ++k)
      sums[wanted[k]] = 0;
    for (int64_t i = starts[row]; i < starts[row + 1]; ++i) {
      const double factor = a[i];
      for (int64_t j = offsets[inner[i]], last = offsets[inner[i] + 1];
           j < last; ++j)
        sums[columns[j]] += factor * b[j];
    }
    for (int64_t k = begin; k < end; ++k)
      result[k] = T(sums[wanted[k]]);
  });
}

static Buffer spgemm(CPUDevice &device, const SpgemmArgs &args) {
  Factors factors(device, args.lhs, args.rhs);
  SgradElement element = args.lhsValues.getElement();
  Shape shape{args.mask.getNumEntries()};
  // Renumbering leaves out the mask's rows in which `lhs` has no entries.
  Buffer result = factors.isRenumbered ? device.allocateZeros(element, shape)
                                       : device.allocate(element, shape);
  dispatchFloat(element, [&](auto zero) {
    using T = decltype(zero);
    sumRows(factors, Mask(factors, args.lhs, args.mask),
            args.lhsValues.getData<T>(), args.rhsValues.getData<T>(),
            result.getData<T>());
  });
  return result;
}

static const RegisterKernels<multiply, spgemm> registration;

} // namespace sgrad::runtime::cpu
