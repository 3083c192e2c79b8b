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

#include "CPU/Device/Simd-inl.h"
#include "Detour.h"
#include "Product.h"

#include <hwy/cache_control.h>

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

template <typename T, bool kSums, bool kDots>
class ChunkWalk {
  using A = Accumulator<T>;

public:
  ChunkWalk(const Product &product, const Band &band, int64_t chunk)
      : product(product), band(band), plan(*product.plan), route(*band.route),
        first(route.chunks[chunk]), last(route.chunks[chunk + 1]),
        segments(&route.segments[first.firstSegment]),
        segmentsEnd(&route.segments[last.firstSegment]) {}

  void run() {
    // Values and dots that are not consecutive pass through these. That happens
    // only on the plan's own route, where a chunk has consecutive positions.
    A weightBuffer[kSums ? kMaxChunkEntries : 1];
    A dotBuffer[kDots ? kMaxChunkEntries : 1];
    const int64_t heads = product.heads, origin = first.firstColumn;
    const int64_t count = last.firstColumn - origin;
    for (head = 0; head < band.heads; ++head) {
      if constexpr (kSums)
        findWeights(weightBuffer);
      if constexpr (kDots) {
        A *out = product.dots.getData<A>() + band.firstHead + head;
        bool isBuffered = heads > 1;
        dots = isBuffered ? dotBuffer : out;
        dotOrigin = isBuffered ? origin : 0;
        for (int64_t i = 0; isBuffered && band.start && i < count; ++i)
          dots[i] = out[(origin + i) * heads];
        walkHead(hn::ScalableTag<A>());
        if (product.epilogue.alpha != 1 &&
            band.start + band.width == product.width)
          scaleDots();
        for (int64_t i = 0; isBuffered && i < count; ++i)
          out[(origin + i) * heads] = dots[i];
      } else {
        walkHead(hn::ScalableTag<A>());
      }
    }
    if (kSums && product.hasEpilogue())
      for (const Segment *segment = segments; segment < segmentsEnd; ++segment)
        if (segment->partial < 0 && !segment->resumes)
          finishRow<A>(product, band, segment->row);
  }

private:
  static constexpr int kGroup = 4;
  static constexpr int64_t kLineSize = 64 / sizeof(T);

  bool rounds() const { return kIsHalf<T> && product.rounds; }

  void findWeights(A *buffer) {
    const int64_t heads = product.heads, origin = first.firstColumn;
    weights = product.values.getData<A>() + band.firstHead + head;
    weightOrigin = 0;
    weightStep = product.valueOrder != ValueOrder::Any;
    if (product.valueOrder == ValueOrder::Pattern)
      gatherValues(weights, heads, plan.entries, origin, last.firstColumn,
                   buffer);
    else if (heads > 1)
      for (int64_t i = origin; i < last.firstColumn; ++i)
        buffer[i - origin] = weights[i * heads];
    else
      return;
    weights = buffer;
    weightOrigin = origin;
  }
  const A *getWeights(int64_t position) const {
    return weights + (position - weightOrigin) * weightStep;
  }
  A *getDots(int64_t position) const { return dots + (position - dotOrigin); }

  void scaleDots() const {
    auto alpha = A(product.epilogue.alpha);
    for (const Segment *segment = segments; segment < segmentsEnd; ++segment) {
      A *dot = getDots(segment->position);
      for (int i = 0; i < segment->length; ++i)
        dot[i] *= alpha;
    }
  }

  template <typename D>
  void walkHead(D d) {
    constexpr int64_t lanes = kLanes<D>;
    constexpr bool isFull = lanes == kLanes<hn::ScalableTag<A>>;
    if constexpr (isFull && kSums != kDots)
      if (product.width == 1)
        return band.gatheredStride == 1 ? walkVector<true>()
                                        : walkVector<false>();
    if constexpr (lanes > 1)
      if (band.width < lanes)
        return walkHead(hn::CappedTag<A, lanes / 2>());
    for (int64_t start = 0; start < band.width;) {
      int64_t vectors = divideCeil(band.width - start, lanes);
      if constexpr (isFull) {
        if constexpr (!kDots && kRegisters >= 32) {
          if (vectors >= 16) {
            start = walkStrip<16>(d, start);
            continue;
          }
        }
        if (vectors >= 4) {
          start =
              vectors >= 8 ? walkStrip<8>(d, start) : walkStrip<4>(d, start);
          continue;
        }
      }
      start = vectors >= 2 ? walkStrip<2>(d, start) : walkStrip<1>(d, start);
    }
  }

  /// With one feature, the lanes hold consecutive entries. A row's last vector
  /// reaches into the next row, since a scalar loop's end would be
  /// mispredicted.
  template <bool kIsCompact>
  HWY_NOINLINE void walkVector() {
    constexpr hn::CappedTag<A, 32 / sizeof(A)> d;
    constexpr int64_t lanes = kLanes<decltype(d)>;
    const int64_t stride = kIsCompact ? 1 : band.gatheredStride;
    const T *gathered = static_cast<const T *>(band.gathered) + head;
    const int32_t *columns = &route.columns[first.firstColumn];
    const int64_t count = last.firstColumn - first.firstColumn;
    const A *weight = kSums ? getWeights(first.firstColumn) : nullptr;
    A *dot = kDots ? getDots(first.firstColumn) : nullptr;
    auto gather = [&](int64_t i) SGRAD_INLINE_LAMBDA {
      return gatherElements(d, gathered, columns + i, stride);
    };

    int64_t i = 0;
    for (const Segment *segment = segments; segment < segmentsEnd; ++segment) {
      const int64_t place = segment->row * band.stride + head;
      const int64_t stop = i + segment->length;
      if constexpr (kDots) {
        auto own = A(static_cast<const T *>(band.own)[place]);
        // As a sum of any other length, it starts from +0 and is never -0.
        for (; i < stop && i + lanes <= count; i += lanes)
          hn::StoreU(hn::MulAdd(hn::Set(d, own), gather(i), hn::Zero(d)), d,
                     dot + i);
        for (; i < stop; ++i)
          dot[i] = A(0) + own * A(gathered[columns[i] * stride]);
      } else {
        auto sums = hn::Zero(d);
        for (; i + lanes < stop; i += lanes)
          sums = hn::MulAdd(gather(i), loadWidened(d, weight + i), sums);
        const A *rest = weight + i;
        A padded[lanes];
        if (HWY_UNLIKELY(i + lanes > count)) {
          std::fill(std::copy(rest, weight + stop, padded), padded + lanes,
                    A());
          rest = padded;
        }
        auto terms = hn::Mul(gather(i), loadWidened(d, rest));
        A sum = sumLanes(d, hn::Add(sums, hn::IfThenElseZero(
                                              hn::FirstN(d, stop - i), terms)));
        if (segment->partial < 0 && rounds())
          static_cast<T *>(band.sums)[place] = T(sum);
        else if (segment->partial < 0)
          static_cast<A *>(band.sums)[place] = sum;
        else
          static_cast<A *>(
              band.partials)[segment->partial * band.heads + head] = sum;
      }
      i = stop;
    }
  }

  /// Walks up to `kVectors` vectors from feature `start`, and returns their
  /// end. No sum depends on how wide strips of 4 vectors or more are.
  template <int kVectors, typename D>
  HWY_NOINLINE int64_t walkStrip(D d, int64_t start) {
    using V = hn::Vec<D>;
    constexpr int64_t lanes = kLanes<D>, kSize = kVectors * lanes;
    // Narrow strips alternate between sums, to hide the latency of adding.
    constexpr int kChains = kVectors <= 2 ? kGroup : 1;
    // A dot product is summed in parts, none of which reaches across bands.
    constexpr int kParts = std::max<int>(kSize * sizeof(T) / kBandBytes, 1);
    constexpr int kPartVectors = kVectors / kParts;
    constexpr bool kOwnFits = !kSums || 2 * kVectors + 8 <= kRegisters;
    constexpr int64_t kAhead = kSize <= kLineSize       ? 32
                               : kSize <= 2 * kLineSize ? 24
                               : kSize <= 4 * kLineSize ? 12
                                                        : 8;
    // The hardware fetches the rest of a longer row by itself.
    constexpr int64_t kPrefetched = kSize > 8 * kLineSize ? kLineSize : kSize;
    constexpr int64_t kRowsAhead = 6;
    const int64_t end = std::min(band.width, start + kSize);
    // Vectors v and v + 1 then hold the even and the odd elements of both.
    constexpr bool kPairs =
        std::is_same_v<T, BFloat16> && !kDots && kVectors >= 4 && lanes > 1;
    constexpr int kStep = kPairs ? 2 : 1;
    const int64_t lastOffset = end - kStep * lanes - start;
    auto offset = [=](int v) {
      return v + kStep < kVectors ? v * lanes : lastOffset;
    };
    const auto isNew = hn::Not(hn::FirstN(d, start + kSize - end));

    const int64_t inBand = head * band.width + start;
    const int32_t *columns = &route.columns[first.firstColumn];
    const T *gathered = static_cast<const T *>(band.gathered) + inBand;
    // In bytes, which spares each gather a shift.
    const int64_t stride = band.gatheredStride * sizeof(T);
    auto getGathered = [&](int at) {
      return reinterpret_cast<const T *>(
          reinterpret_cast<const char *>(gathered) + columns[at] * stride);
    };
    const bool prefetches = band.prefetch, startsDots = !band.start && !start;
    const bool isDetour = &route != &plan.route;
    // The hardware prefetches the rows' own data only if it is consecutive.
    const bool jumps = prefetches || isDetour || band.stride > kSize;
    const bool streams =
        kSums && kSize % kLineSize == 0 && band.stream && kPairs == rounds();
    auto getRow = [&](int64_t place) -> void * {
      return static_cast<char *>(band.sums) +
             place * (rounds() ? sizeof(T) : sizeof(A));
    };
    auto prefetch = [&](int at) SGRAD_INLINE_LAMBDA {
      const T *row = getGathered(at + kAhead);
      SGRAD_UNROLL
      for (int64_t j = 0; j < kPrefetched; j += kLineSize)
        __builtin_prefetch(row + j);
    };

    for (const Segment *segment = segments; segment < segmentsEnd; ++segment) {
      if (jumps && segmentsEnd - segment > kRowsAhead) {
        const Segment &next = segment[kRowsAhead];
        int64_t ahead = next.row * band.stride + inBand;
        SGRAD_UNROLL
        for (int64_t j = 0; j < kSize; j += kLineSize) {
          if (kSums && !streams)
            __builtin_prefetch(getRow(ahead + j));
          if constexpr (kDots)
            __builtin_prefetch(static_cast<const T *>(band.own) + ahead + j);
        }
        for (int j : {0, std::min<int>(next.length, kLineSize)}) {
          if (kSums && isDetour)
            __builtin_prefetch(getWeights(next.position) + j);
          if (kDots && isDetour)
            __builtin_prefetch(getDots(next.position) + j);
        }
      }
      const int64_t place = segment->row * band.stride + inBand;
      const T *ownRow =
          kDots ? static_cast<const T *>(band.own) + place : nullptr;
      const A *weight = kSums ? getWeights(segment->position) : nullptr;
      void *row = kSums ? getRow(place) : nullptr;
      A *out = !kSums || segment->partial < 0
                   ? static_cast<A *>(row)
                   : static_cast<A *>(band.partials) +
                         segment->partial * band.heads * band.width + inBand;
      V sums[kChains][kVectors], own[kVectors];
      SGRAD_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        SGRAD_UNROLL
        for (int chain = 0; chain < kChains; ++chain)
          sums[chain][v] = hn::Zero(d);
        if constexpr (kDots && kOwnFits)
          own[v] = loadWidened(d, ownRow + offset(v));
      }
      if (kSums && kChains == 1 && segment->resumes) {
        SGRAD_UNROLL
        for (int v = 0; v < kVectors; ++v)
          sums[0][v] = hn::LoadU(d, out + offset(v));
      }
      // The lanes of the dot products of a group of entries.
      V terms[kParts][kGroup];
      auto visit = [&](int at, int slot) SGRAD_INLINE_LAMBDA {
        const T *from = keepAddress(getGathered(at));
        V scale = kSums ? hn::Set(d, A(weight[at])) : hn::Zero(d);
        SGRAD_UNROLL
        for (int v = 0; kPairs && v < kVectors; v += 2) {
          V pair[2];
          if constexpr (kPairs) {
            loadEvenAndOdd(d, from + offset(v), pair);
            sums[0][v] = hn::MulAdd(scale, pair[0], sums[0][v]);
            sums[0][v + 1] = hn::MulAdd(scale, pair[1], sums[0][v + 1]);
          }
        }
        SGRAD_UNROLL
        for (int v = kVectors - 1; !kPairs && v >= 0; --v) {
          V x = loadWidened(d, from + offset(v));
          if constexpr (kSums && kDots)
            keepInRegister(x);
          if constexpr (kSums)
            sums[slot % kChains][v] =
                hn::MulAdd(scale, x, sums[slot % kChains][v]);
          if constexpr (kDots) {
            V y = kOwnFits ? own[v] : loadWidened(d, ownRow + offset(v));
            V &term = terms[v / kPartVectors][slot];
            term = v + 1 == kVectors ? hn::IfThenElseZero(isNew, hn::Mul(y, x))
                   : (v + 1) % kPartVectors ? hn::MulAdd(y, x, term)
                                            : hn::Mul(y, x);
          }
        }
        // Keeps the compiler from hoisting the own row, and spilling the sums.
        if constexpr (!kOwnFits)
          std::atomic_signal_fence(std::memory_order_seq_cst);
      };
      auto addDots = [&](A *to) SGRAD_INLINE_LAMBDA {
        SGRAD_UNROLL
        for (int part = 0; part < kParts; ++part)
          addLaneSums4(d, terms[part], to);
      };

      A *dot = kDots ? getDots(segment->position) : nullptr;
      const int length = segment->length;
      int i = 0;
      for (; i + kGroup <= length; i += kGroup) {
        if (prefetches) {
          SGRAD_UNROLL
          for (int j = 0; j < kGroup; ++j)
            prefetch(i + j);
        }
        SGRAD_UNROLL
        for (int j = 0; j < kGroup; ++j)
          visit(i + j, j);
        if constexpr (kDots) {
          if (startsDots)
            std::fill_n(dot + i, kGroup, A(0));
          addDots(dot + i);
        }
      }
      for (; i < length; ++i) {
        if (prefetches)
          prefetch(i);
        visit(i, 0);
        if constexpr (kDots) {
          A sum = startsDots ? 0 : dot[i];
          SGRAD_UNROLL
          for (int part = 0; part < kParts; ++part)
            sum += sumLanesAsOfFour(d, terms[part][0]);
          dot[i] = sum;
        }
      }
      columns += length;

      if constexpr (kSums) {
        SGRAD_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          SGRAD_UNROLL
          for (int chain = 1; chain < kChains; ++chain)
            sums[0][v] = hn::Add(sums[0][v], sums[chain][v]);
        }
        if constexpr (kPairs) {
          SGRAD_UNROLL
          for (int v = 0; v < kVectors; v += 2)
            if (rounds() && segment->partial < 0)
              storeEvenAndOdd(&sums[0][v], d, static_cast<T *>(row) + offset(v),
                              streams);
            else
              hn::StoreInterleaved2(sums[0][v], sums[0][v + 1], d,
                                    out + offset(v));
        } else if (rounds() && segment->partial < 0) {
          SGRAD_UNROLL
          for (int v = 0; v < kVectors; ++v)
            storeRounded(sums[0][v], d, static_cast<T *>(row) + offset(v));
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
  const Route &route;
  const Chunk first, last;
  const Segment *segments, *segmentsEnd;
  /// Within the band.
  int64_t head = 0;
  /// Each array starts at the position that is its origin.
  const A *weights = nullptr;
  A *dots = nullptr;
  int64_t weightOrigin = 0, weightStep = 1, dotOrigin = 0;
};

template <bool kSums, bool kDots>
void walkChunks(const Product &product, const Band &band, int64_t begin,
                int64_t end) {
  auto walk = [&](auto zero) {
    for (int64_t chunk = begin; chunk < end; ++chunk)
      ChunkWalk<decltype(zero), kSums, kDots>(product, band, chunk).run();
  };
  if constexpr (kSums && kDots)
    dispatchFloat(product.element, walk);
  else
    dispatchAnyFloat(product.element, walk);
  if (band.stream)
    hwy::FlushStream();
}

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // SPARSEGRAD_CPU_PRODUCT_INL_H
