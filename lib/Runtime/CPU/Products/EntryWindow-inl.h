//===- EntryWindow-inl.h - A few rows' entries, with all heads --*- C++ -*-===//
//
// Attention is written as whole-array steps on a *window*: as many consecutive
// entries of the pattern as fit in L1. A *piece* is the part of one row that
// lies in the window. Per-entry arrays are [entries, heads] and per-piece
// arrays [pieces, heads], so elementwise steps use full vectors whatever the
// rows' lengths. A row is split only if it is longer than a window, and then
// counted from its own start, so no sum depends on which rows share a window.
//
//===----------------------------------------------------------------------===//

#if defined(SPARSEGRAD_CPU_ENTRYWINDOW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPARSEGRAD_CPU_ENTRYWINDOW_INL_H
#undef SPARSEGRAD_CPU_ENTRYWINDOW_INL_H
#else
#define SPARSEGRAD_CPU_ENTRYWINDOW_INL_H
#endif

#include "CPU/Device/Simd-inl.h"
#include "CPU/Patterns/CompressedRows.h"

#include <algorithm>

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

template <typename T>
class EntryWindow {
  using A = Accumulator<T>;

public:
  static constexpr int64_t kMaxCapacity = 512, kPrefetchDistance = 12;
  /// Loops over a piece take this many entries a step, so that most pieces need
  /// one step, and the loop's end is predicted.
  static constexpr int64_t kRun = 16;

  /// Starts before the rows [begin, end).
  EntryWindow(const CompressedRows &matrix, int64_t heads, int64_t begin,
              int64_t end)
      : heads(heads),
        capacity(std::clamp<int64_t>(1024 / heads, 16, kMaxCapacity)),
        matrix(matrix), endRow(end), nextRow(begin),
        nextPosition(matrix.offsets[begin]) {}

  /// Moves on, or returns false at the end.
  bool advance() {
    const int32_t *offsets = matrix.offsets.data();
    firstRow = nextRow;
    position = nextPosition;
    columns = &matrix.columns[position];
    continued = position > offsets[firstRow];
    numPieces = numEntries = 0;
    while (nextRow < endRow && numPieces < capacity) {
      int64_t length = offsets[nextRow + 1] - nextPosition;
      if (numPieces > 0 && numEntries + length > capacity)
        break;
      int64_t taken = std::min(length, capacity);
      fillRun(rows + numEntries, taken, nextRow);
      fillRun(pieces + numEntries, taken, numPieces);
      starts[++numPieces] = numEntries += taken;
      nextPosition += taken;
      if (taken < length)
        break;
      ++nextRow;
    }
    return numPieces > 0;
  }

  /// Combines `to[entry]` with row `indices[entry]` of `table`, whose rows lie
  /// `stride` apart.
  template <typename Element, typename Combine>
  void lookUp(A *to, const Element *table, int64_t stride,
              const int32_t *indices, Combine combine) const {
    if (heads == 1) {
      // The indices past the last entry are stale, but in range.
      constexpr hn::CappedTag<A, 32 / sizeof(A)> d;
      for (int64_t i = 0, count = numEntries; i < count; i += hn::Lanes(d))
        hn::StoreU(combine(hn::LoadU(d, to + i),
                           gatherElements(d, table, indices + i, stride)),
                   d, to + i);
      return;
    }
    withHeadVectors(hn::ScalableTag<A>(), [&](auto d) SGRAD_INLINE_LAMBDA {
      // A vector's store may alias anything, so the loops read only locals.
      auto walk = [=, step = heads](int64_t h,
                                    int64_t count) SGRAD_INLINE_LAMBDA {
        A *at = to + h;
        for (int64_t i = 0; i < count; ++i, at += step)
          hn::StoreU(combine(hn::LoadU(d, at),
                             loadWidened(d, table + h + indices[i] * stride)),
                     d, at);
      };
      for (int64_t h = 0; h < heads; h += hn::Lanes(d))
        walk(h, numEntries);
    });
  }

  /// Folds each piece's entries into row `piece` of `to`. A continued piece
  /// starts from what is there, and the others from `initial`.
  template <typename Element, typename Combine>
  void reduce(Element *to, int64_t stride, const A *from, A initial,
              Combine combine) const {
    if (heads == 1) {
      constexpr hn::CappedTag<A, 1> d;
      for (int64_t piece = 0; piece < numPieces; ++piece) {
        auto total = hn::Set(d, reducePiece(from + starts[piece],
                                            starts[piece + 1] - starts[piece],
                                            initial, combine));
        Element *at = to + piece * stride;
        if (piece == 0 && continued)
          total = combine(total, loadWidened(d, at));
        storeRounded(total, d, at);
      }
      return;
    }
    withHeadVectors(hn::ScalableTag<A>(), [&](auto d) SGRAD_INLINE_LAMBDA {
      for (int64_t piece = 0, step = heads; piece < numPieces; ++piece)
        for (int64_t h = 0; h < step; h += hn::Lanes(d)) {
          auto total = hn::Set(d, initial);
          for (int64_t i = starts[piece]; i < starts[piece + 1]; ++i)
            total = combine(total, hn::LoadU(d, from + i * step + h));
          Element *at = to + piece * stride + h;
          if (piece == 0 && continued)
            total = combine(total, loadWidened(d, at));
          storeRounded(total, d, at);
        }
    });
  }

  /// Copies `from[entry]` to its place in the pattern, whose transpose the
  /// matrix is.
  void scatter(T *to, const A *from) const {
    const int32_t *entries = &matrix.entries[position];
    for (int64_t h = 0; h < heads; ++h)
      for (int64_t i = 0; i < numEntries; ++i)
        to[entries[i] * heads + h] = from[i * heads + h];
  }

  /// to[entry, head] = dot(own[row, head], gathered[column, head]).
  void dot(A *to, const T *own, const T *gathered, int64_t width) const {
    if (width == 0)
      return void(std::fill_n(to, numEntries * heads, A(0)));
    hn::ScalableTag<A> full;
    if (width == kLanes<decltype(full)>)
      return dotWith<1>(full, to, own, gathered, width);
    if (width == 2 * kLanes<decltype(full)>)
      return dotWith<2>(full, to, own, gathered, width);
    withWidthVectors(full, width, [&](auto d) SGRAD_INLINE_LAMBDA {
      dotWith<0>(d, to, own, gathered, width);
    });
  }

  /// to[row, head] = the sum of weights[entry, head] * gathered[column, head],
  /// added to what is there for a continued piece. `spare` has room for a row.
  /// If `dots` is given, it also does `dot(dots, own, gathered, width)`.
  void accumulate(T *to, const A *weights, const T *gathered, int64_t width,
                  A *spare, A *dots = nullptr, const T *own = nullptr) const {
    constexpr hn::ScalableTag<A> full;
    // A narrower strip would not repay the sum of its lanes.
    constexpr int64_t kFusedStrip = 4 * kLanes<decltype(full)>;
    bool fuses = dots && width > 0 && width % kFusedStrip == 0;
    if (dots && !fuses)
      dot(dots, own, gathered, width);
    if (width == 0)
      return;
    int64_t stride = heads * width;
    T *first = to + firstRow * stride;
    if (continued)
      std::copy_n(first, stride, spare);
    Sum sum{first, weights, gathered, width, dots, own};
    if (fuses) {
      std::fill_n(dots, numEntries * heads, A(0));
      int64_t start = 0;
      for (; start + 2 * kFusedStrip <= width; start += 2 * kFusedStrip)
        sumTiles<1, 8, /*kDots=*/true>(full, sum, 0, start);
      if (start < width)
        sumTiles<1, 4, /*kDots=*/true>(full, sum, 0, start);
    } else {
      withWidthVectors(full, width, [&](auto d) SGRAD_INLINE_LAMBDA {
        sumStrips<8>(d, sum, 0);
      });
    }
    if (continued)
      for (int64_t i = 0; i < stride; ++i)
        first[i] += spare[i];
  }

  const int64_t heads, capacity;
  /// Piece p is all or part of the row `firstRow + p`.
  int64_t firstRow = 0, numPieces = 0;
  /// Whether the first piece's row began in the window before.
  bool continued = false;
  /// Where the window starts among the matrix's entries.
  int64_t position = 0, numEntries = 0;
  const int32_t *columns = nullptr;
  /// Of each entry.
  int32_t rows[kMaxCapacity + kRun] = {}, pieces[kMaxCapacity + kRun] = {};

private:
  /// Also fills up to `kRun` more.
  static HWY_INLINE void fillRun(int32_t *to, int64_t count, int64_t value) {
    int64_t i = 0;
    do
      std::fill_n(to + i, kRun, int32_t(value));
    while ((i += kRun) < count);
  }

  /// Folds a piece with one head. Its entries take the place of the heads in
  /// the lanes. `initial` must be neutral.
  template <typename Combine>
  HWY_INLINE A reducePiece(const A *from, int64_t count, A initial,
                           Combine combine) const {
    constexpr hn::CappedTag<A, kRun> d;
    const auto neutral = hn::Set(d, initial);
    auto total = neutral;
    int64_t i = 0;
    do {
      SGRAD_UNROLL
      for (int64_t j = 0; j < kRun; j += kLanes<decltype(d)>)
        total = combine(
            total,
            hn::IfThenElse(hn::FirstN(d, std::max<int64_t>(count - i - j, 0)),
                           hn::LoadU(d, from + i + j), neutral));
    } while ((i += kRun) < count);
    return foldLanes(d, total, combine);
  }

  struct Sum {
    T *to;
    const A *weights;
    const T *gathered;
    int64_t width;
    A *dots;
    const T *own;
  };

  /// Calls `fn` with the widest vector whose lanes divide the heads.
  template <typename D, typename Fn>
  HWY_INLINE void withHeadVectors(D d, const Fn &fn) const {
    if constexpr (kLanes<D> > 1)
      if (heads % kLanes<D> != 0)
        return withHeadVectors(hn::CappedTag<A, kLanes<D> / 2>(), fn);
    fn(d);
  }

  /// Calls `fn` with the widest vector that fits in `width`.
  template <typename D, typename Fn>
  static HWY_INLINE void withWidthVectors(D d, int64_t width, const Fn &fn) {
    if constexpr (kLanes<D> > 1)
      if (width < kLanes<D>)
        return withWidthVectors(hn::CappedTag<A, kLanes<D> / 2>(), width, fn);
    fn(d);
  }

  static HWY_INLINE void prefetch(const T *data, int64_t count) {
    for (int64_t i = 0; i < count; i += 64 / sizeof(T))
      __builtin_prefetch(data + i);
  }

  /// Four dot products share one reduction: those of four heads while there
  /// are as many, and then those of four entries. `kVectors` is the width in
  /// vectors, or 0 for any.
  template <int kVectors, typename D>
  HWY_NOINLINE void dotWith(D d, A *to, const T *own, const T *gathered,
                            int64_t anyWidth) const {
    constexpr int64_t lanes = kLanes<D>;
    const int64_t width = kVectors ? kVectors * lanes : anyWidth;
    const int64_t last = width - lanes, stride = heads * width;
    const int64_t grouped = heads / 4 * 4, count = numEntries, step = heads;
    const auto isNew = hn::Not(hn::FirstN(d, (lanes - width % lanes) % lanes));
    auto dot4 = [&](const T *const *x, const T *const *y,
                    A *out) SGRAD_INLINE_LAMBDA {
      hn::Vec<D> terms[4];
      SGRAD_UNROLL
      for (int j = 0; j < 4; ++j) {
        terms[j] =
            hn::Mul(loadWidened(d, x[j] + last), loadWidened(d, y[j] + last));
        if constexpr (kVectors == 0)
          terms[j] = hn::IfThenElseZero(isNew, terms[j]);
      }
      for (int64_t f = 0; f < last; f += lanes) {
        SGRAD_UNROLL
        for (int j = 0; j < 4; ++j)
          terms[j] = hn::MulAdd(loadWidened(d, x[j] + f),
                                loadWidened(d, y[j] + f), terms[j]);
      }
      A sums[4] = {};
      addLaneSums4(d, terms, sums);
      hwy::CopyBytes<sizeof(sums)>(sums, out);
    };

    const T *x[4], *y[4];
    for (int64_t i = 0; grouped > 0 && i < count; ++i) {
      const T *left = own + rows[i] * stride;
      const T *right = gathered + columns[i] * stride;
      const T *ahead = gathered + columns[i + kPrefetchDistance] * stride;
      for (int64_t h = 0; h < grouped; h += 4) {
        prefetch(ahead + h * width, 4 * width);
        SGRAD_UNROLL
        for (int j = 0; j < 4; ++j) {
          x[j] = left + (h + j) * width;
          y[j] = right + (h + j) * width;
        }
        dot4(x, y, to + i * step + h);
      }
    }
    for (int64_t i = 0; i < count; i += 4)
      for (int64_t h = grouped; h < step; ++h) {
        SGRAD_UNROLL
        for (int j = 0; j < 4; ++j) {
          int64_t entry = std::min(i + j, count - 1);
          prefetch(gathered + columns[entry + kPrefetchDistance] * stride +
                       h * width,
                   width);
          x[j] = own + rows[entry] * stride + h * width;
          y[j] = gathered + columns[entry] * stride + h * width;
        }
        A sums[4];
        dot4(x, y, sums);
        for (int64_t j = 0; j < 4 && i + j < count; ++j)
          to[(i + j) * step + h] = sums[j];
      }
  }

  /// Covers each head's width from `start` on, `kVectors` vectors (a strip) at
  /// a time and then fewer. The last vector overlaps the one before.
  template <int kVectors, typename D>
  void sumStrips(D d, const Sum &sum, int64_t start) const {
    constexpr int64_t strip = kVectors * kLanes<D>;
    if constexpr (kVectors == 1 || kLanes<D> == kLanes<hn::ScalableTag<A>>)
      for (; start + strip <= sum.width; start += strip)
        sumTiles<8 / kVectors, kVectors>(d, sum, 0, start);
    if constexpr (kVectors > 1)
      sumStrips<kVectors / 2>(d, sum, start);
    else if (start < sum.width)
      sumTiles<8, 1>(d, sum, 0, sum.width - strip);
  }

  /// Covers the heads from `head` on, with `kHeads` strips in registers.
  template <int kHeads, int kVectors, bool kDots = false, typename D>
  HWY_NOINLINE void sumTiles(D d, Sum sum, int64_t head, int64_t start) const {
    static_assert(!kDots || kHeads == 1);
    constexpr int64_t lanes = kLanes<D>;
    const int64_t step = heads, stride = heads * sum.width;
    const int32_t *sources = columns;
    for (; head + kHeads <= step; head += kHeads) {
      const T *gathered = sum.gathered + head * sum.width + start;
      const A *weights = sum.weights + head;
      for (int64_t piece = 0, i = 0; piece < numPieces; ++piece) {
        hn::Vec<D> sums[kHeads * kVectors];
        SGRAD_UNROLL
        for (auto &zero : sums)
          zero = hn::Zero(d);
        const int64_t place = piece * stride + head * sum.width + start;
        const T *own = kDots ? sum.own + firstRow * stride + place : nullptr;
        for (int64_t end = starts[piece + 1]; i < end; ++i, weights += step) {
          const T *row = gathered + sources[i] * stride;
          const T *ahead = gathered + sources[i + kPrefetchDistance] * stride;
          hn::Vec<D> terms[] = {hn::Zero(d), hn::Zero(d)};
          SGRAD_UNROLL
          for (int j = 0; j < kHeads * kVectors; ++j) {
            int64_t offset = j / kVectors * sum.width + j % kVectors * lanes;
            if (j * lanes * sizeof(T) % 64 == 0)
              __builtin_prefetch(ahead + offset);
            auto x = loadWidened(d, row + offset);
            if constexpr (kDots) {
              keepInRegister(x);
              terms[j % 2] =
                  hn::MulAdd(x, loadWidened(d, own + offset), terms[j % 2]);
            }
            sums[j] = hn::MulAdd(hn::Set(d, weights[j / kVectors]), x, sums[j]);
          }
          if constexpr (kDots)
            sum.dots[i * step + head] +=
                sumLanes(d, hn::Add(terms[0], terms[1]));
        }
        T *to = sum.to + place;
        SGRAD_UNROLL
        for (int j = 0; j < kHeads * kVectors; ++j)
          storeRounded(sums[j], d,
                       to + j / kVectors * sum.width + j % kVectors * lanes);
      }
    }
    if constexpr (kHeads > 1)
      if (head < step)
        sumTiles<kHeads / 2, kVectors>(d, sum, head, start);
  }

  const CompressedRows &matrix;
  const int64_t endRow;
  int64_t nextRow, nextPosition;
  /// Piece p holds the entries [starts[p], starts[p + 1]).
  int64_t starts[kMaxCapacity + 1] = {};
};

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // SPARSEGRAD_CPU_ENTRYWINDOW_INL_H
