//===- Spgemm.cpp - The product of two sparse matrices --------------------===//
//
// Gustavson's row-by-row product. A row's columns are collected in a bitmap, 64
// at a time, which gives them in order without a sort. Its values are summed in
// a dense row of f64, in the order of the left matrix's entries. Nothing is
// spent on empty rows, nor on empty columns where those are the most.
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

/// The first entry of each row that has any, and then the number of entries.
Array<int64_t> findRowStarts(CPUDevice &device, const Levels &matrix) {
  int64_t count = matrix[0].size();
  Levels rows(matrix.begin(), matrix.end() - 1);
  const int64_t *last = rows.back().data();
  return findAll(device, count + 1, [&](int64_t i) {
    return !i || i == count || last[i - 1] != last[i] ||
           (rows.size() > 1 && compareEntries(rows, i - 1, rows, i));
  });
}

/// A pattern in the form that its products from the left need.
struct RightFactor {
  RightFactor(CPUDevice &device, const Pattern &pattern);

  /// The slot of a column that has entries, or else `numSlots`.
  int64_t findSlot(int64_t column) const {
    const int64_t *found =
        std::lower_bound(columns.begin(), columns.end(), column);
    return found < columns.end() && *found == column ? found - columns.begin()
                                                     : numSlots;
  }

  /// Each entry's place in a dense row. That is its column, unless most are
  /// empty; then `columns` has that of each slot.
  Array<int32_t> slots;
  Array<int64_t> columns;
  int64_t numSlots;
  /// The entries of each row. Absent for a batch, or if most rows are empty.
  Array<Span> rows;
};

/// The words of 64 slots in which the rows of a right factor have entries.
struct RowBitmaps {
  RowBitmaps(CPUDevice &device, const Pattern &pattern, const int32_t *slots);

  /// Which word of its row each one is, and its bits.
  Array<int32_t> words;
  Array<uint64_t> bits;
  /// At each row's first entry, and after the last row: its first word.
  Array<int32_t> firsts;
};

RightFactor::RightFactor(CPUDevice &device, const Pattern &pattern)
    : numSlots(pattern.getShape().back()) {
  const Levels &levels = getLevels(device, pattern);
  const int64_t count = pattern.getNumEntries();
  const int64_t mostLines = std::min(4 * count + 1024, kMaxEntries - 1);
  const int64_t *column = levels.back().data();
  if (numSlots <= mostLines) {
    slots = tabulate<int32_t>(device, count,
                              [=](int64_t i) { return int32_t(column[i]); });
  } else {
    Coalesced distinct = device.fromCoordinates(
        levels.back().getBuffer().reshape({1, count}), {numSlots});
    const int64_t *position = distinct.positions.getData<int64_t>();
    slots = tabulate<int32_t>(device, count,
                              [=](int64_t i) { return int32_t(position[i]); });
    columns = getLevels(device, *distinct.pattern)[0];
    numSlots = columns.size();
  }

  if (levels.size() > 2 || pattern.getShape()[0] > mostLines)
    return;
  rows = device.allocateArray<Span>(pattern.getShape()[0]);
  std::fill(rows.begin(), rows.end(), Span{0, 0});
  Array<int64_t> starts = findRowStarts(device, levels);
  device.forEach(starts.size() - 1, 8, [&](int64_t i) {
    rows[levels[0][starts[i]]] = {int32_t(starts[i]), int32_t(starts[i + 1])};
  });
}

RowBitmaps::RowBitmaps(CPUDevice &device, const Pattern &pattern,
                       const int32_t *slots) {
  Array<int64_t> starts = findRowStarts(device, getLevels(device, pattern));
  const int64_t count = pattern.getNumEntries(), numRows = starts.size() - 1;
  const double cost = 4 + 4.0 * count / (numRows + 1);
  auto offsets = device.allocateArray<int32_t>(numRows + 1);
  offsets[0] = 0;
  device.forEach(numRows, cost, [&](int64_t row) {
    int32_t numWords = 1;
    for (int64_t i = starts[row] + 1, end = starts[row + 1]; i < end; ++i)
      numWords += slots[i] >> 6 != slots[i - 1] >> 6;
    offsets[row + 1] = numWords;
  });
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());

  words = device.allocateArray<int32_t>(offsets[numRows]);
  bits = device.allocateArray<uint64_t>(offsets[numRows]);
  firsts = device.allocateArray<int32_t>(count + 1);
  firsts[count] = offsets[numRows];
  device.forEach(numRows, cost, [&](int64_t row) {
    firsts[starts[row]] = offsets[row];
    int32_t at = offsets[row] - 1, word = -1;
    uint64_t set = 0;
    for (int64_t i = starts[row], end = starts[row + 1]; i < end; ++i) {
      bool isSame = std::exchange(word, slots[i] >> 6) == slots[i] >> 6;
      at += !isSame;
      set = (set & -uint64_t(isSame)) | uint64_t(1) << (slots[i] & 63);
      words[at] = word;
      bits[at] = set;
    }
  });
}

/// The pairs of entries that meet in a product, by stored row of `lhs`.
struct Terms {
  Terms(CPUDevice &device, const Pattern &lhs, const Pattern &rhs)
      : device(device), left(getLevels(device, lhs)),
        right(rhs.memoize<RightFactor>(
            {}, [&] { return RightFactor(device, rhs); })),
        starts(findRowStarts(device, left)), numRows(starts.size() - 1),
        partners(device.allocateArray<Span>(lhs.getNumEntries())),
        workBefore(device.allocateArray<int64_t>(numRows + 1)) {
    const Levels &rightLevels = getLevels(device, rhs);
    const int64_t *inner = left.back().data();
    double cost = (right.rows ? 8.0 : 64.0) * partners.size() / (numRows + 1);
    workBefore[0] = 0;
    device.forEach(numRows, cost, [&](int64_t row) {
      int64_t work = 0;
      for (int64_t i = starts[row], end = starts[row + 1]; i < end; ++i) {
        partners[i] = right.rows ? right.rows[inner[i]]
                                 : findRow(rightLevels, left, i, inner[i]);
        work += 8 + partners[i].end - partners[i].begin;
      }
      workBefore[row + 1] = work;
    });
    std::partial_sum(workBefore.begin(), workBefore.end(), workBefore.begin());
  }

  /// Calls `fn(workspace, row)` for each row. Each thread makes one workspace,
  /// and takes runs of rows with about as many terms as the others.
  template <typename Make, typename Fn>
  void forEachRow(const Make &makeWorkspace, const Fn &fn) const {
    constexpr int64_t kRunWork = 1 << 14;
    std::atomic<int64_t> next(0);
    const int64_t work = workBefore[numRows];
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
  const Levels &left;
  const RightFactor &right;
  Array<int64_t> starts;
  int64_t numRows;
  /// For each entry of `lhs`, the row of `rhs` that it meets.
  Array<Span> partners;
  Array<int64_t> workBefore;
};

/// The slots of one row of a product, as a bitmap. It is clear between rows.
class SlotSet {
public:
  SlotSet(const Terms &terms, const RowBitmaps &right)
      : terms(terms), right(right), bitmap(allocateBits(terms.right.numSlots)),
        summary(allocateBits(bitmap.size())),
        used(terms.device.allocateArray<int32_t>(bitmap.size() + 1)) {}

  int64_t count(int64_t row) {
    int64_t total = 0;
    for (int64_t k = 0, end = collect(row); k < end; ++k)
      total += __builtin_popcountll(std::exchange(bitmap[used[k]], 0));
    return total;
  }

  /// Writes the slots in order.
  void list(int64_t row, int64_t *out) {
    int64_t numUsed = collect(row);
    sortUsed(numUsed);
    for (int64_t k = 0; k < numUsed; ++k)
      out = listBits(std::exchange(bitmap[used[k]], 0), 64 * used[k], out);
  }

private:
  Array<uint64_t> allocateBits(int64_t count) const {
    return Array<uint64_t>(
        terms.device.allocateZeros(SGRAD_I64, {divideCeil(count, 64)}));
  }

  /// `bits` is not zero.
  template <typename T>
  static T *listBits(uint64_t bits, int32_t first, T *out) {
    do
      *out++ = first + __builtin_ctzll(bits);
    while (bits &= bits - 1);
    return out;
  }

  /// Sets the row's bits, and returns how many words that has `used`.
  int64_t collect(int64_t row) {
    const int32_t *words = right.words.data();
    const uint64_t *bits = right.bits.data();
    uint64_t *set = bitmap.data();
    int32_t *next = used.data();
    for (int64_t i = terms.starts[row], last = terms.starts[row + 1]; i < last;
         ++i) {
      Span partner = terms.partners[i];
      for (int64_t k = right.firsts[partner.begin],
                   end = right.firsts[partner.end];
           k < end; ++k) {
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

  const Terms &terms;
  const RowBitmaps &right;
  Array<uint64_t> bitmap, summary;
  Array<int32_t> used;
};

} // namespace

static PatternRef multiply(CPUDevice &device, const MultiplyArgs &args) {
  Terms terms(device, args.lhs, args.rhs);
  const auto &bitmaps = args.rhs.memoize<RowBitmaps>({}, [&] {
    return RowBitmaps(device, args.rhs, terms.right.slots.data());
  });
  auto makeSet = [&] { return SlotSet(terms, bitmaps); };
  auto offsets = device.allocateArray<int64_t>(terms.numRows + 1);
  offsets[0] = 0;
  terms.forEachRow(makeSet, [&](SlotSet &set, int64_t row) {
    offsets[row + 1] = set.count(row);
  });
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  int64_t count = offsets[terms.numRows];
  checkNumEntries(count);

  Shape shape = args.lhs.getShape();
  shape.back() = args.rhs.getShape().back();
  Levels levels(shape.size());
  for (Array<int64_t> &level : levels)
    level = device.allocateArray<int64_t>(count);
  terms.forEachRow(makeSet, [&](SlotSet &set, int64_t row) {
    int64_t *columns = levels.back().data() + offsets[row];
    int64_t length = offsets[row + 1] - offsets[row];
    set.list(row, columns);
    if (terms.right.columns)
      for (int64_t k = 0; k < length; ++k)
        columns[k] = terms.right.columns[columns[k]];
    for (size_t level = 0; level + 1 < levels.size(); ++level)
      std::fill_n(levels[level].data() + offsets[row], length,
                  terms.left[level][terms.starts[row]]);
  });
  return makeRef<CPUPattern>(shape, count, std::move(levels));
}

/// `getSlot` takes one of the mask's columns.
template <typename T, typename GetSlot>
static void sumRows(const Terms &terms, const SpgemmArgs &args, T *result,
                    const GetSlot &getSlot) {
  const Levels &left = terms.left, &mask = getLevels(terms.device, args.mask);
  const int64_t *rows = left[left.size() - 2].data();
  const int64_t *columns = mask.back().data();
  const int32_t *slots = terms.right.slots.data();
  const T *a = args.lhsValues.getData<T>(), *b = args.rhsValues.getData<T>();
  auto makeSums = [&] {
    return terms.device.allocateArray<double>(terms.right.numSlots + 1);
  };
  terms.forEachRow(makeSums, [&](Array<double> &workspace, int64_t row) {
    int64_t first = terms.starts[row], last = terms.starts[row + 1];
    Span wanted = findRow(mask, left, first, rows[first]);
    if (wanted.begin == wanted.end)
      return;
    // Terms outside the mask fall on sums that are never read.
    double *sums = workspace.data();
    for (int64_t k = wanted.begin; k < wanted.end; ++k)
      sums[getSlot(columns[k])] = 0;
    for (int64_t i = first; i < last; ++i) {
      auto [begin, end] = terms.partners[i];
      const double factor = a[i];
      for (int64_t j = begin; j < end; ++j)
        sums[slots[j]] += factor * b[j];
    }
    for (int64_t k = wanted.begin; k < wanted.end; ++k)
      result[k] = T(sums[getSlot(columns[k])]);
  });
}

static Buffer spgemm(CPUDevice &device, const SpgemmArgs &args) {
  Terms terms(device, args.lhs, args.rhs);
  Buffer result = device.allocateZeros(args.lhsValues.getElement(),
                                       {args.mask.getNumEntries()});
  dispatchFloat(result.getElement(), [&](auto zero) {
    auto *values = result.getData<decltype(zero)>();
    if (terms.right.columns)
      sumRows(terms, args, values,
              [&](int64_t column) { return terms.right.findSlot(column); });
    else
      sumRows(terms, args, values, [](int64_t column) { return column; });
  });
  return result;
}

static const RegisterKernels<multiply, spgemm> registration;

} // namespace sgrad::runtime::cpu
