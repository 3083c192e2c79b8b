//===- Product-inl.h - The inner loop of the sparse products ----*- C++ -*-===//
//
// A task is a chunk of consecutive rows. It loops over their entries once for
// each strip of the dense columns, with the strip's sums in registers;
// Product.h defines the terms. If the vectors do not divide a strip, its last
// vector overlaps the one before, and a width below one vector takes narrower
// ones, so nothing is read past a row.
//
//===----------------------------------------------------------------------===//

#if defined(SPARSEGRAD_CPU_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPARSEGRAD_CPU_PRODUCT_INL_H
#undef SPARSEGRAD_CPU_PRODUCT_INL_H
#else
#define SPARSEGRAD_CPU_PRODUCT_INL_H
#endif

#include "CPU/Product.h"
#include "CPU/Simd-inl.h"

#include <hwy/cache_control.h>

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

template <typename T, bool kSums, bool kDots>
class ChunkWalk {
  using A = Accumulator<T>;
  static constexpr bool kRounds = !std::is_same_v<A, T>;

public:
  ChunkWalk(const Product &product, const Band &band, int64_t chunk)
      : product(product), band(band), plan(*product.plan),
        first(plan.chunks[chunk]), last(plan.chunks[chunk + 1]) {}

  void run() {
    const int64_t heads = product.heads;
    const int64_t count = last.firstPosition - first.firstPosition;
    // Values and dots that are not consecutive pass through these.
    T weightBuffer[kSums ? kMaxChunkEntries : 1];
    A dotBuffer[kDots ? kMaxChunkEntries : 1];
    for (head = 0; head < band.heads; ++head) {
      int64_t base = first.firstPosition * heads + band.firstHead + head;
      if constexpr (kSums) {
        const auto *values = static_cast<const T *>(product.values);
        weights = weightBuffer;
        if (!product.valuesInOrder) {
          gatherValues(values + band.firstHead + head, heads, plan.entries,
                       first.firstPosition, last.firstPosition, weightBuffer);
        } else if (heads == 1) {
          weights = values + base;
        } else {
          for (int64_t i = 0; i < count; ++i)
            weightBuffer[i] = values[base + i * heads];
        }
      }
      if constexpr (kDots) {
        T *out = static_cast<T *>(product.dots) + base;
        bool isBuffered = kRounds || heads > 1;
        dots = isBuffered ? dotBuffer : reinterpret_cast<A *>(out);
        for (int64_t i = 0; isBuffered && band.start && i < count; ++i)
          dots[i] = out[i * heads];
        walkHead(hn::ScalableTag<A>());
        auto alpha = A(product.epilogue.alpha);
        if (alpha != 1 && band.start + band.width == product.width)
          for (int64_t i = 0; i < count; ++i)
            dots[i] *= alpha;
        for (int64_t i = 0; isBuffered && i < count; ++i)
          out[i * heads] = T(dots[i]);
      } else {
        walkHead(hn::ScalableTag<A>());
      }
    }
    if (kSums && product.hasEpilogue())
      for (int64_t i = first.firstSegment; i < last.firstSegment; ++i)
        if (plan.segments[i].partial < 0)
          finishRow<T>(product, band, plan.segments[i].row);
  }

private:
  static constexpr int kGroup = 4;
  static constexpr int64_t kLineSize = 64 / sizeof(T);

  template <typename D>
  void walkHead(D d) {
    constexpr int64_t lanes = kLanes<D>;
    constexpr bool isFull = lanes == kLanes<hn::ScalableTag<A>>;
    if constexpr (isFull && kSums != kDots)
      if (product.width == 1)
        return walkVector(d);
    if constexpr (lanes > 1)
      if (band.width < lanes)
        return walkHead(hn::CappedTag<A, lanes / 2>());
    for (int64_t start = 0; start < band.width;) {
      int64_t vectors = divideCeil(band.width - start, lanes);
      if constexpr (isFull) {
        if (vectors >= 4) {
          start =
              vectors >= 8 ? walkStrip<8>(d, start) : walkStrip<4>(d, start);
          continue;
        }
      }
      start = vectors >= 2 ? walkStrip<2>(d, start) : walkStrip<1>(d, start);
    }
  }

  /// With one feature, the time would go into mispredicting where short rows
  /// end. So one loop gathers for the whole chunk, and a row then takes whole
  /// vectors.
  template <typename D>
  HWY_NOINLINE void walkVector(D d) {
    constexpr int64_t lanes = kLanes<D>;
    const int64_t count = last.firstPosition - first.firstPosition;
    const int64_t stride = band.stride, heads = product.heads;
    const T *gathered = static_cast<const T *>(band.gathered) + head;
    const int32_t *columns = &plan.columns[first.firstPosition];
    A terms[kMaxChunkEntries + lanes],
        scaled[kDots ? kMaxChunkEntries + lanes : 1];
    for (int64_t i = 0; i < count; ++i)
      terms[i] = A(gathered[columns[i] * stride]) * (kSums ? A(weights[i]) : 1);
    std::fill_n(terms + count, lanes, A(0));

    int64_t i = 0;
    for (int64_t index = first.firstSegment; index < last.firstSegment;
         ++index) {
      const Segment segment = plan.segments[index];
      const int64_t place = segment.row * heads + band.firstHead + head;
      const int64_t stop = i + segment.length;
      if constexpr (kDots) {
        auto own = hn::Set(d, A(static_cast<const T *>(product.own)[place]));
        do
          hn::StoreU(hn::Mul(own, hn::LoadU(d, terms + i)), d, scaled + i);
        while ((i += lanes) < stop);
      } else {
        auto sums = hn::Zero(d);
        for (; i + lanes < stop; i += lanes)
          sums = hn::Add(sums, hn::LoadU(d, terms + i));
        auto rest = hn::IfThenElseZero(hn::FirstN(d, stop - i),
                                       hn::LoadU(d, terms + i));
        A sum = sumLanes(d, hn::Add(sums, rest));
        if (segment.partial < 0)
          static_cast<T *>(product.sums)[place] = T(sum);
        else
          static_cast<A *>(band.partials)[segment.partial * band.heads + head] =
              sum;
      }
      i = stop;
    }
    if constexpr (kDots)
      std::copy_n(scaled, count, dots);
  }

  /// Walks up to `kVectors` vectors from feature `start`, and returns their
  /// end.
  template <int kVectors, typename D>
  HWY_NOINLINE int64_t walkStrip(D d, int64_t start) {
    using V = hn::Vec<D>;
    constexpr int64_t lanes = kLanes<D>, kSize = kVectors * lanes;
    // Narrow strips alternate between sums, to hide the latency of adding.
    constexpr int kChains =
        kDots ? (kVectors <= 2 ? 2 : 1) : (kVectors <= 2 ? 4 : 8 / kVectors);
    constexpr bool kOwnFits = !kSums || 2 * kVectors + 8 <= kRegisters;
    constexpr int64_t kAhead = kSize <= kLineSize ? 24 : 16, kRowsAhead = 8;
    const int64_t end = std::min(band.width, start + kSize);
    const int64_t lastOffset = end - lanes - start;
    auto offset = [=](int v) {
      return v + 1 < kVectors ? v * lanes : lastOffset;
    };
    const auto isNew = hn::Not(hn::FirstN(d, start + kSize - end));

    const int64_t inBand = head * band.width + start;
    const int64_t inRow = band.firstHead * product.width + band.start + inBand;
    const int64_t stride = band.stride, rowSize = product.heads * product.width;
    const T *gathered = static_cast<const T *>(band.gathered) + inBand;
    const int32_t *columns = &plan.columns[first.firstPosition];
    const T *weight = weights;
    A *dot = dots;
    const bool prefetches = band.prefetch, startsDots = !band.start && !start;
    // The hardware prefetches the rows' own data only if it is consecutive.
    const bool jumps = rowSize > kSize || plan.entries;
    const bool streams =
        kSums && !kRounds && kSize % kLineSize == 0 && band.stream;
    auto prefetch = [&](int64_t at) SGRAD_INLINE_LAMBDA {
      const T *row = gathered + columns[at + kAhead] * stride;
      SGRAD_UNROLL
      for (int64_t j = 0; j < kSize; j += kLineSize)
        __builtin_prefetch(row + j);
    };

    const Segment *segment = &plan.segments[first.firstSegment];
    const Segment *segmentsEnd = &plan.segments[last.firstSegment];
    for (int64_t i = 0; segment < segmentsEnd; ++segment) {
      const int64_t place = segment->row * rowSize + inRow;
      if (jumps && plan.segments.end() - segment > kRowsAhead) {
        int64_t ahead = segment[kRowsAhead].row * rowSize + inRow;
        SGRAD_UNROLL
        for (int64_t j = 0; j < kSize; j += kLineSize) {
          if (kSums && !streams)
            __builtin_prefetch(static_cast<T *>(product.sums) + ahead + j);
          if constexpr (kDots)
            __builtin_prefetch(static_cast<const T *>(product.own) + ahead + j);
        }
      }
      const T *ownRow =
          kDots ? static_cast<const T *>(product.own) + place : nullptr;
      V sums[kChains][kVectors], own[kVectors];
      SGRAD_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        SGRAD_UNROLL
        for (int chain = 0; chain < kChains; ++chain)
          sums[chain][v] = hn::Zero(d);
        if constexpr (kDots && kOwnFits)
          own[v] = loadWidened(d, ownRow + offset(v));
      }
      // Adds an entry to a chain, and returns the lanes of its dot product.
      auto visit = [&](int64_t at, int chain) SGRAD_INLINE_LAMBDA {
        const T *row = gathered + columns[at] * stride;
        V scale = kSums ? hn::Set(d, A(weight[at])) : hn::Zero(d);
        V terms = hn::Zero(d);
        SGRAD_UNROLL
        for (int v = kVectors - 1; v >= 0; --v) {
          V x = loadWidened(d, row + offset(v));
          if constexpr (kSums && kDots)
            keepInRegister(x);
          if constexpr (kSums)
            sums[chain][v] = hn::MulAdd(scale, x, sums[chain][v]);
          if constexpr (kDots) {
            V y = kOwnFits ? own[v] : loadWidened(d, ownRow + offset(v));
            terms = v + 1 < kVectors ? hn::MulAdd(y, x, terms)
                                     : hn::IfThenElseZero(isNew, hn::Mul(y, x));
          }
        }
        // Keeps the compiler from hoisting the own row, and spilling the sums.
        if constexpr (!kOwnFits)
          std::atomic_signal_fence(std::memory_order_seq_cst);
        return terms;
      };

      int64_t stop = i + segment->length;
      for (; i + kGroup <= stop; i += kGroup) {
        if (prefetches) {
          SGRAD_UNROLL
          for (int j = 0; j < kGroup; ++j)
            prefetch(i + j);
        }
        V terms[kGroup];
        SGRAD_UNROLL
        for (int j = 0; j < kGroup; ++j)
          terms[j] = visit(i + j, j % kChains);
        if constexpr (kDots) {
          if (startsDots)
            std::fill_n(dot + i, kGroup, A(0));
          addLaneSums4(d, terms, dot + i);
        }
      }
      for (; i < stop; ++i) {
        prefetch(i);
        [[maybe_unused]] V terms = visit(i, 0);
        if constexpr (kDots)
          dot[i] = (startsDots ? 0 : dot[i]) + sumLanes(d, terms);
      }

      if constexpr (kSums) {
        T *row = static_cast<T *>(product.sums) + place;
        A *out = segment->partial < 0
                     ? reinterpret_cast<A *>(row)
                     : static_cast<A *>(band.partials) +
                           segment->partial * band.heads * band.width + inBand;
        SGRAD_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          SGRAD_UNROLL
          for (int chain = 1; chain < kChains; ++chain)
            sums[0][v] = hn::Add(sums[0][v], sums[chain][v]);
        }
        if (kRounds && segment->partial < 0) {
          SGRAD_UNROLL
          for (int v = 0; v < kVectors; ++v)
            storeRounded(sums[0][v], d, row + offset(v));
        } else if (streams && segment->partial < 0) {
          SGRAD_UNROLL
          for (int v = 0; v < kVectors; ++v)
            hn::Stream(sums[0][v], d, out + offset(v));
        } else {
          SGRAD_UNROLL
          for (int v = 0; v < kVectors; ++v)
            hn::StoreU(sums[0][v], d, out + offset(v));
        }
      }
    }
    return end;
  }

  const Product &product;
  const Band &band;
  const RowPlan &plan;
  const Chunk first, last;
  /// Within the band.
  int64_t head = 0;
  const T *weights = nullptr;
  A *dots = nullptr;
};

template <bool kSums, bool kDots>
void walkChunks(const Product &product, const Band &band, int64_t begin,
                int64_t end) {
  dispatchFloat(product.element, [&](auto zero) {
    for (int64_t chunk = begin; chunk < end; ++chunk)
      ChunkWalk<decltype(zero), kSums, kDots>(product, band, chunk).run();
  });
  if (band.stream)
    hwy::FlushStream();
}

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // SPARSEGRAD_CPU_PRODUCT_INL_H
