//===- Search-inl.h - A vector of queries in a k-d tree ---------*- C++ -*-===//
//
// Each lane has one query. They lie near each other, so they go through the
// tree together, into each node that any of them needs. In many dimensions that
// is nearly every node, and the leaves are the tiles of a comparison of all
// pairs.
//
//===----------------------------------------------------------------------===//

#if defined(SPARSEGRAD_CPU_SEARCH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPARSEGRAD_CPU_SEARCH_INL_H
#undef SPARSEGRAD_CPU_SEARCH_INL_H
#else
#define SPARSEGRAD_CPU_SEARCH_INL_H
#endif

#include "CPU/Device/Simd-inl.h"
#include "KdTree.h"

#include <array>

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

/// The rows that a vector of queries has found, each with a bit for each lane
/// that it is near. One sort of them serves all lanes.
class Hits {
public:
  void clear() { count = 0; }
  /// Adds each of `size` rows for which `getLanes(i)` has a bit.
  template <typename Fn>
  HWY_INLINE void add(const int32_t *from, size_t size, const Fn &getLanes) {
    reserve(size);
    // Copies, which the stores below cannot alias.
    int32_t *toRows = rows.data(), *toBits = bits.data();
    size_t next = count;
    for (size_t i = 0; i < size; ++i) {
      int32_t lanes = getLanes(i);
      toRows[next] = from[i];
      toBits[next] = lanes;
      next += lanes != 0;
    }
    count = next;
  }
  /// Sets `found` to the sorted rows of one lane after another.
  void list(int64_t numLanes, std::vector<int32_t> &found, int64_t *counts);

private:
  using D = hn::ScalableTag<int32_t>;
  static constexpr size_t kWords = kLanes<D>;
  /// The sort places this many rows at once.
  static constexpr size_t kVectors = 3, kBlock = kVectors * kWords;

  HWY_INLINE void reserve(size_t more) {
    if (rows.size() < count + more + kBlock)
      for (std::vector<int32_t> *list :
           {&rows, &bits, &sortedRows, &sortedBits})
        list->resize(2 * (count + more + kBlock));
  }
  void sort();
  /// Stores those of a vector of words whose flags have `bit`, and counts them.
  static size_t storeFlagged(const int32_t *from, const int32_t *flags,
                             int64_t bit, int32_t *to);

  size_t count = 0;
  std::vector<int32_t> rows, bits, sortedRows, sortedBits, lists;
};

inline void Hits::sort() {
  // Counting the rows before each has no branches, but is quadratic.
  constexpr size_t kMostCounted = 64 * kWords;
  if (count > kMostCounted) {
    std::vector<std::pair<int32_t, int32_t>> pairs(count);
    for (size_t i = 0; i < count; ++i)
      pairs[i] = {rows[i], bits[i]};
    std::sort(pairs.begin(), pairs.end());
    for (size_t i = 0; i < count; ++i)
      std::tie(sortedRows[i], sortedBits[i]) = pairs[i];
    return;
  }
  for (size_t first = 0; first < count; first += kBlock) {
    hn::Vec<D> own[kVectors], before[kVectors];
    SGRAD_UNROLL
    for (size_t k = 0; k < kVectors; ++k) {
      own[k] = hn::LoadU(D(), &rows[first + k * kWords]);
      before[k] = hn::Zero(D());
    }
    for (size_t i = 0; i < count; ++i) {
      auto other = hn::Set(D(), rows[i]);
      SGRAD_UNROLL
      for (size_t k = 0; k < kVectors; ++k)
        before[k] =
            hn::Sub(before[k], hn::VecFromMask(D(), hn::Lt(other, own[k])));
    }
    int32_t places[kBlock];
    SGRAD_UNROLL
    for (size_t k = 0; k < kVectors; ++k)
      hn::StoreU(before[k], D(), places + k * kWords);
    for (size_t i = first; i < std::min(first + kBlock, count); ++i) {
      sortedRows[places[i - first]] = rows[i];
      sortedBits[places[i - first]] = bits[i];
    }
  }
}

HWY_INLINE size_t Hits::storeFlagged(const int32_t *from, const int32_t *flags,
                                     int64_t bit, int32_t *to) {
  auto isSet = hn::TestBit(hn::LoadU(D(), flags), hn::Set(D(), 1 << bit));
  if constexpr (kWords == 8) {
    // For this width, GCC copies the table of Highway's `Compress` at each use.
    static constexpr auto kOrders = [] {
      std::array<std::array<uint8_t, 8>, 256> orders{};
      for (size_t mask = 0; mask < 256; ++mask)
        for (uint8_t i = 0, place = 0; i < 8; ++i)
          if (mask >> i & 1)
            orders[mask][place++] = i;
      return orders;
    }();
    uint8_t mask[8];
    hn::StoreMaskBits(D(), isSet, mask);
    auto order = hn::PromoteTo(
        D(), hn::LoadU(hn::Rebind<uint8_t, D>(), kOrders[mask[0]].data()));
    hn::StoreU(hn::TableLookupLanes(hn::LoadU(D(), from),
                                    hn::IndicesFromVec(D(), order)),
               D(), to);
  } else {
    hn::StoreU(hn::Compress(hn::LoadU(D(), from), isSet), D(), to);
  }
  return hn::CountTrue(D(), isSet);
}

inline void Hits::list(int64_t numLanes, std::vector<int32_t> &found,
                       int64_t *counts) {
  reserve(0);
  sort();
  std::fill_n(&sortedBits[count], kWords, 0);
  lists.resize(std::max(lists.size(), numLanes * count + kWords));
  int32_t *next = lists.data();
  for (int64_t lane = 0; lane < numLanes; ++lane) {
    const int32_t *start = next;
    for (size_t i = 0; i < count; i += kWords)
      next += storeFlagged(&sortedRows[i], &sortedBits[i], lane, next);
    counts[lane] = next - start;
  }
  found.assign(lists.data(), next);
}

/// `kDims` is the number of dimensions, or 0 for any.
template <typename T, int64_t kDims>
class QueryLanes {
public:
  using D = hn::ScalableTag<T>;
  static constexpr int64_t kCount = kLanes<D>;

  QueryLanes(const KdTree<T> &tree, const SearchArgs &args)
      : tree(tree), args(args), bound(getBound<T>(args.radius)),
        coordinates(tree.dims * kCount) {}

  /// Searches `example` for `count` slots of `queries`, from `first` on. Puts
  /// each one's neighbours into `found`, and their number into `counts`.
  void search(const typename KdTree<T>::Example &example,
              const KdTree<T> &queries, int64_t first, int64_t count,
              std::vector<int32_t> &found, int64_t *counts);

private:
  using DI = hn::RebindToSigned<D>;
  using Index = hn::TFromD<DI>;
  using V = hn::Vec<D>;
  using Mask = hn::Mask<D>;

  /// A `Candidate` in each lane.
  struct Candidates {
    HWY_INLINE static Candidates repeat(V distance, int32_t index) {
      return {distance, hn::Set(DI(), index)};
    }
    HWY_INLINE Mask isBefore(const Candidates &other) const {
      Mask isLower = hn::RebindMask(D(), hn::Lt(index, other.index));
      return hn::Or(hn::Lt(distance, other.distance),
                    hn::And(hn::Eq(distance, other.distance), isLower));
    }
    HWY_INLINE Candidates unless(Mask mask, const Candidates &other) const {
      return {hn::IfThenElse(mask, other.distance, distance),
              hn::IfThenElse(hn::RebindMask(DI(), mask), other.index, index)};
    }

    V distance;
    hn::Vec<DI> index;
  };

  /// The same in memory.
  struct Place {
    HWY_INLINE Candidates load() const {
      return {hn::LoadU(D(), distances), hn::LoadU(DI(), indices)};
    }
    HWY_INLINE void store(const Candidates &from) {
      hn::StoreU(from.distance, D(), distances);
      hn::StoreU(from.index, DI(), indices);
    }

    alignas(sizeof(T) * kCount) T distances[kCount];
    Index indices[kCount];
  };

  HWY_INLINE int64_t getDims() const { return kDims ? kDims : tree.dims; }
  HWY_INLINE V getCoordinate(int64_t dim) const {
    return hn::LoadU(D(), &coordinates[dim * kCount]);
  }
  HWY_INLINE Mask isSelf(int32_t row) const {
    return hn::RebindMask(D(),
                          hn::Eq(hn::Set(DI(), row), hn::LoadU(DI(), selves)));
  }
  HWY_INLINE Candidates getBounds() const {
    return Candidates::repeat(hn::Set(D(), bound.distance), bound.index);
  }
  Candidates findBest(int32_t node) const;
  void visit(int32_t node);
  void scan(const typename KdTree<T>::Node &leaf);
  void collect(const typename KdTree<T>::Node &leaf);
  void offer(V distance, int32_t index);
  void insert(const Candidates &candidate, Mask isBetter);
  void listNearest(int64_t count, std::vector<int32_t> &found, int64_t *counts);

  /// What a candidate must be before.
  Candidates worst;
  /// The row that each query must not find, or -1.
  Index selves[kCount];
  const KdTree<T> &tree;
  const SearchArgs &args;
  Candidate<T> bound;
  /// The greatest squared distance that is within it.
  T farthest =
      bound.index < 0 ? std::nextafter(bound.distance, T(-1)) : bound.distance;
  std::vector<T> coordinates;
  /// Whether the candidates are ranked in `nearest`. Otherwise all are kept.
  bool ranks = false;
  /// In order. Until there are `limit` places, the last one holds only `bound`.
  std::vector<Place> nearest;
  Hits hits;
};

template <typename T, int64_t kDims>
HWY_INLINE auto QueryLanes<T, kDims>::findBest(int32_t node) const
    -> Candidates {
  const T *low = tree.getBox(node), *high = low + getDims();
  V sum = hn::Zero(D());
  for (int64_t dim = 0; dim < getDims(); ++dim) {
    V own = getCoordinate(dim);
    V gap = hn::Sub(own, hn::Min(hn::Max(own, hn::Set(D(), low[dim])),
                                 hn::Set(D(), high[dim])));
    sum = hn::Add(sum, hn::Mul(gap, gap));
  }
  return Candidates::repeat(sum, tree.nodes[node].lowestIndex);
}

template <typename T, int64_t kDims>
void QueryLanes<T, kDims>::visit(int32_t node) {
  const typename KdTree<T>::Node &own = tree.nodes[node];
  if (own.isLeaf())
    return ranks ? scan(own) : collect(own);
  int32_t children[] = {node + 1, own.right};
  Candidates best[] = {findBest(children[0]), findBest(children[1])};
  // The child that most lanes prefer goes first, and tightens their bounds.
  bool first = ranks && 2 * hn::CountTrue(D(), best[1].isBefore(best[0])) >
                            size_t(kCount);
  for (bool child : {first, !first})
    if (!hn::AllFalse(D(), best[child].isBefore(worst)))
      visit(children[child]);
}

template <typename T, int64_t kDims>
void QueryLanes<T, kDims>::scan(const typename KdTree<T>::Node &leaf) {
  constexpr int32_t kAtOnce = 4;
  for (int32_t slot = leaf.begin; slot < leaf.end; slot += kAtOnce) {
    const T *points[kAtOnce];
    V sums[kAtOnce];
    SGRAD_UNROLL
    for (int32_t i = 0; i < kAtOnce; ++i) {
      points[i] = tree.getPoint(std::min(slot + i, leaf.end - 1));
      sums[i] = hn::Zero(D());
    }
    for (int64_t dim = 0; dim < getDims(); ++dim) {
      V own = getCoordinate(dim);
      SGRAD_UNROLL
      for (int32_t i = 0; i < kAtOnce; ++i) {
        V gap = hn::Sub(own, hn::Set(D(), points[i][dim]));
        sums[i] = hn::Add(sums[i], hn::Mul(gap, gap));
      }
    }
    V least = hn::Min(hn::Min(sums[0], sums[1]), hn::Min(sums[2], sums[3]));
    if (hn::AllFalse(D(), hn::Le(least, worst.distance)))
      continue;
    SGRAD_UNROLL
    for (int32_t i = 0; i < kAtOnce; ++i)
      if (slot + i < leaf.end)
        offer(sums[i], tree.order[slot + i]);
  }
}

template <typename T, int64_t kDims>
HWY_INLINE void QueryLanes<T, kDims>::offer(V distance, int32_t index) {
  Candidates candidate = Candidates::repeat(distance, index);
  Mask isBetter = hn::AndNot(isSelf(index), candidate.isBefore(worst));
  if (!hn::AllFalse(D(), isBetter))
    insert(candidate, isBetter);
}

template <typename T, int64_t kDims>
void QueryLanes<T, kDims>::collect(const typename KdTree<T>::Node &leaf) {
  const bool skipsSelf = args.skipsSelf;
  const V most = hn::Set(D(), farthest);
  const T *points = tree.getPoint(leaf.begin);
  const int32_t *rows = &tree.order[leaf.begin];
  hits.add(rows, leaf.end - leaf.begin, [&](int64_t i) SGRAD_INLINE_LAMBDA {
    V sum = hn::Zero(D());
    for (int64_t dim = 0; dim < getDims(); ++dim) {
      V gap = hn::Sub(getCoordinate(dim),
                      hn::Set(D(), points[i * getDims() + dim]));
      sum = hn::Add(sum, hn::Mul(gap, gap));
    }
    Mask isNear = hn::Le(sum, most);
    if (skipsSelf)
      isNear = hn::AndNot(isSelf(rows[i]), isNear);
    uint8_t bits[8] = {};
    hn::StoreMaskBits(D(), isNear, bits);
    return bits[1] << 8 | bits[0];
  });
}

/// An insertion sort's step, in all lanes at once.
template <typename T, int64_t kDims>
HWY_INLINE void QueryLanes<T, kDims>::insert(const Candidates &candidate,
                                             Mask isBetter) {
  Place *place = &nearest.back(), *const first = nearest.data();
  Candidates current = place->load().unless(isBetter, candidate);
  for (; place > first; --place) {
    Candidates previous = place[-1].load();
    isBetter = hn::And(isBetter, candidate.isBefore(previous));
    if (hn::AllFalse(D(), isBetter))
      break;
    place->store(current.unless(isBetter, previous));
    current = previous.unless(isBetter, candidate);
  }
  place->store(current);

  Candidates last = nearest.back().load();
  if (int64_t(nearest.size()) == args.limit)
    worst = last;
  else if (!hn::AllFalse(D(), last.isBefore(worst)))
    nearest.emplace_back().store(worst);
}

template <typename T, int64_t kDims>
void QueryLanes<T, kDims>::listNearest(int64_t count,
                                       std::vector<int32_t> &found,
                                       int64_t *counts) {
  int64_t starts[kCount], total = 0;
  for (int64_t lane = 0; lane < count; ++lane) {
    counts[lane] =
        std::partition_point(nearest.begin(), nearest.end(),
                             [&](const Place &place) {
                               return place.indices[lane] != bound.index;
                             }) -
        nearest.begin();
    starts[lane] = std::exchange(total, total + counts[lane]);
  }
  found.resize(total);
  const auto none = hn::Set(DI(), bound.index);
  for (int64_t i = 0; i < int64_t(nearest.size()); ++i) {
    // In the order of the rows, each goes after the lower ones.
    auto own = nearest[i].load().index;
    auto place = hn::Set(DI(), args.byDistance ? Index(i) : 0);
    for (size_t j = 0; !args.byDistance && j < nearest.size(); ++j) {
      auto other = nearest[j].load().index;
      place =
          hn::Sub(place, hn::VecFromMask(DI(), hn::AndNot(hn::Eq(other, none),
                                                          hn::Lt(other, own))));
    }
    Index places[kCount];
    hn::StoreU(place, DI(), places);
    for (int64_t lane = 0; lane < count; ++lane)
      if (i < counts[lane])
        found[starts[lane] + places[lane]] = int32_t(nearest[i].indices[lane]);
  }
}

template <typename T, int64_t kDims>
void QueryLanes<T, kDims>::search(const typename KdTree<T>::Example &example,
                                  const KdTree<T> &queries, int64_t first,
                                  int64_t count, std::vector<int32_t> &found,
                                  int64_t *counts) {
  static_assert(kCount <= 16, "a hit has two bytes of bits");
  for (int64_t lane = 0; lane < kCount; ++lane) {
    // Spare lanes repeat the last query.
    int64_t slot = first + std::min(lane, count - 1);
    for (int64_t dim = 0; dim < getDims(); ++dim)
      coordinates[dim * kCount + lane] = queries.getPoint(slot)[dim];
    selves[lane] = args.skipsSelf ? queries.order[slot] : -1;
  }
  ranks = args.byDistance || args.limit < example.end - example.begin;
  worst = getBounds();
  hits.clear();
  nearest.resize(1);
  nearest.front().store(worst);
  visit(example.root);
  if (ranks)
    listNearest(count, found, counts);
  else
    hits.list(count, found, counts);
}

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
