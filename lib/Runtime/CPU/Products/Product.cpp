//===- Product.cpp - Cache blocking of the sparse products ----------------===//
//
// Gathers run at the speed of the cache that holds their rows. Which of the
// ways to keep them near pays depends on the processor and on the matrix. All
// give the same bits, so a product that is repeated tries them and keeps the
// fastest. Its first call goes by the sizes of the caches.
//
//===----------------------------------------------------------------------===//

#include "Product.h"

#include "CPU/Device/Transpose.h"
#include "CPU/Device/Tuner.h"
#include "Detour.h"

#include <chrono>
#include <cstring>

namespace sgrad::runtime::cpu {
namespace {

constexpr int64_t kCacheLine = 64;
/// How often a row must be gathered to repay copying it.
constexpr int64_t kMinReuse = 12;
/// A smaller product would spend more on choosing than it could gain.
constexpr double kMinTunedWork = 1 << 20;

enum Option : unsigned {
  /// Takes a band of the dense columns at a time, from a compact copy that fits
  /// a nearer cache than the whole.
  kBands = 1,
  kPrefetch = 2,
  /// Follows `getDetour`.
  kDetour = 4,
  /// Makes the bands twice as wide.
  kWideBands = 8,
  /// Writes the sums past the caches, which they would only flush.
  kStream = 16
};

template <typename T>
class ProductRun {
  using A = Accumulator<T>;

public:
  ProductRun(CPUDevice &device, const Product &product, ProductKernel kernel)
      : device(device), product(product), plan(*product.plan), kernel(kernel),
        size(product.heads * product.width), bytes(size * kBytes) {}

  void run() {
    Buffer dots = product.dots;
    if (dots && plan.entries)
      product.dots = device.allocate(dots.getElement(), dots.getShape());
    if (double(plan.numEntries) * (size + 4) < kMinTunedWork) {
      widenValues();
      runVariant(guess());
    } else {
      prepareValues();
      runTuned();
    }
    if (dots && plan.entries)
      toPatternOrder(device, plan, product.dots, dots);
  }

private:
  static constexpr int64_t kBytes = sizeof(T);
  static constexpr int64_t kBandSize = kBandBytes / kBytes;
  static constexpr int64_t kLineSize = kCacheLine / kBytes;

  void copyValues(int64_t begin, int64_t end, A *to) const {
    dispatchAnyFloat(product.values.getElement(), [&](auto zero) {
      const auto *from = product.values.getData<decltype(zero)>();
      std::copy(from + begin, from + end, to + begin);
    });
  }

  bool hasHalfValues() const {
    return product.sums && isHalf(product.values.getElement());
  }

  /// The values are few beside the gathered rows, so the kernel takes them
  /// wide.
  void widenValues() {
    if (!hasHalfValues())
      return;
    Buffer wide = device.allocate(SGRAD_F32, product.values.getShape());
    int64_t count = wide.getNumElements();
    device.parallelFor(count, count, [&](int64_t begin, int64_t end) {
      copyValues(begin, end, wide.getData<A>());
    });
    product.values = wide;
  }

  /// Values that are all equal need neither widening nor another order.
  void prepareValues() {
    bool reorders = product.sums && product.valueOrder != ValueOrder::Plan;
    if ((reorders || hasHalfValues()) && product.heads == 1 &&
        areAllEqual(device, product.values)) {
      auto equal = device.allocateArray<A>(kMaxChunkEntries);
      copyValues(0, 1, equal.data());
      std::fill(equal.begin() + 1, equal.end(), equal[0]);
      product.values = equal.getBuffer();
      product.valueOrder = ValueOrder::Any;
      return;
    }
    widenValues();
    if (!reorders)
      return;
    if (Buffer known = recallPlanOrder(device, plan, product.values)) {
      product.values = known;
      product.valueOrder = ValueOrder::Plan;
    }
  }

  bool isReused() const {
    return plan.numEntries >= kMinReuse * plan.numColumns;
  }
  bool canBand() const { return bytes >= 2 * kBandBytes && !product.byColumns; }
  bool canStream() const {
    return product.sums && !product.hasEpilogue() && !product.byColumns &&
           !product.usesBlocks() && product.width % kLineSize == 0;
  }

  unsigned guess() const {
    const CacheSizes &caches = getCacheSizes();
    bool bands =
        canBand() && isReused() && plan.numColumns * bytes > caches.second / 2;
    int64_t gathered =
        plan.numColumns * (bands || product.byColumns ? kBandBytes : bytes);
    return (bands ? kBands : 0U) |
           (gathered > caches.second && !plan.hasBlocks ? kPrefetch : 0U) |
           (canStream() && plan.numRows * bytes > caches.third ? kStream : 0U);
  }

  /// `seconds` have gone into this product so far.
  unsigned listOptions(double seconds) const {
    int64_t cache = getCacheSizes().second;
    if (product.width == 1)
      return 0;
    // A tile resumes a sum from memory, so that must be one chain, unrounded.
    bool canResume = !kIsHalf<T> && bytes % kBandBytes == 0;
    bool canDetour = product.heads == 1 && !product.usesBlocks() &&
                     (!choosePanelColumns(plan) || canResume);
    return (canBand() ? kBands : 0U) |
           (canBand() && bytes >= 4 * kBandBytes ? kWideBands : 0U) |
           (plan.numColumns * bytes > cache / 2 ? kPrefetch : 0U) |
           (canStream() && plan.numRows * bytes > 4 * cache ? kStream : 0U) |
           (canDetour && seconds > estimateDetourSeconds(plan) ? kDetour : 0U);
  }

  void runTuned() {
    using Clock = std::chrono::steady_clock;
    const auto &tuner = plan.memo->memoize<Tuner>(
        {product.heads, product.width, product.element, product.rounds,
         bool(product.sums), bool(product.dots), product.byColumns,
         canStream()},
        [&] { return Tuner(guess()); });
    Tuner::Choice choice = tuner.choose(listOptions(tuner.getSeconds()));
    if (choice.variant & kDetour)
      route = &getDetour(device, plan);
    Clock::time_point start = Clock::now();
    runVariant(choice.variant);
    tuner.record(choice,
                 std::chrono::duration<double>(Clock::now() - start).count());
  }

  void runVariant(unsigned variant) {
    int64_t heads = product.heads, width = product.width;
    bool isBanded = variant & (kBands | kWideBands) || product.byColumns;
    // The last band takes the rest, so that the strips are always the same.
    int64_t lastWidth = width;
    if (isBanded) {
      int64_t bandSize = kBandSize * (variant & kWideBands ? 2 : 1);
      heads = std::clamp<int64_t>(bandSize / width, 1, heads);
      width = std::min(width, bandSize);
      lastWidth = width + product.width % width;
    }
    // A row that straddles cache lines costs one more on every gather.
    bool straddles = bytes % kCacheLine == 0 &&
                     reinterpret_cast<uintptr_t>(product.gathered) % kCacheLine;
    int64_t count = heads * lastWidth;
    if (isBanded || (isReused() && straddles))
      gatheredCopy = device.allocateArray<T>(plan.numColumns * count);
    // Lanes past the last entry gather row 0, which has to exist.
    if (!plan.numColumns)
      gatheredCopy = Array<T>(device.allocateZeros(product.element, {count}));
    if (product.byColumns && product.own)
      ownCopy = device.allocateArray<T>(plan.numRows * count);
    if (product.byColumns && product.sums)
      sumsCopy = device.allocateArray<T>(plan.numRows * count);
    if (product.sums && plan.numPartials)
      partials =
          device.allocateArray<A>(checkedProduct(plan.numPartials, count));

    // Only the plan's own route can gather values as it goes, and several
    // bands would each do that again.
    if (product.sums && product.valueOrder == ValueOrder::Pattern &&
        (route != &plan.route || product.usesBlocks() ||
         lastWidth < product.width)) {
      product.values = toPlanOrder(device, plan, product.values);
      product.valueOrder = ValueOrder::Plan;
    }

    Band band;
    band.route = route;
    band.partials = partials.data();
    band.prefetch = variant & kPrefetch;
    band.stream =
        variant & kStream && !(variant & kDetour && choosePanelColumns(plan));
    for (; band.firstHead < product.heads; band.firstHead += heads) {
      band.heads = std::min(heads, product.heads - band.firstHead);
      for (band.start = 0; band.start < product.width;
           band.start += band.width) {
        band.width = band.start + lastWidth < product.width ? width : lastWidth;
        runBand(band);
      }
    }
  }

  void runBand(Band band) {
    const int64_t first = band.firstHead * product.width + band.start;
    const int64_t count = band.heads * band.width;
    const auto *gathered = static_cast<const T *>(product.gathered);
    const auto *own = static_cast<const T *>(product.own);
    auto *sums = static_cast<T *>(product.sums);
    band.gathered = gatheredCopy ? gatheredCopy.data() : gathered + first;
    band.gatheredStride = gatheredCopy ? count : size;
    if (product.byColumns) {
      transposeMatrix(device, gathered + first * plan.numColumns, count,
                      plan.numColumns, kBytes, gatheredCopy.data());
      if (own)
        transposeMatrix(device, own + first * plan.numRows, count, plan.numRows,
                        kBytes, ownCopy.data());
      band.own = ownCopy.data();
      band.sums = sumsCopy.data();
      band.stride = count;
    } else {
      if (gatheredCopy)
        copyBand(gathered + first, count);
      band.own = own ? own + first : nullptr;
      band.sums = !sums || product.rounds
                      ? static_cast<void *>(sums ? sums + first : nullptr)
                      : static_cast<A *>(product.sums) + first;
      band.stride = size;
    }

    device.parallelFor(
        int64_t(route->chunks.size()) - 1,
        double(plan.numEntries + plan.numRows) * (count + 4),
        [&](int64_t begin, int64_t end) { kernel(product, band, begin, end); });
    if (partials) {
      auto rows = int64_t(plan.splitRows.size());
      device.forEach(rows, double(partials.size()) / rows,
                     [&](int64_t i) { joinRow(band, plan.splitRows[i]); });
    }
    if (sumsCopy)
      transposeMatrix(device, sumsCopy.data(), plan.numRows, count, kBytes,
                      sums + first * plan.numRows);
  }

  void copyBand(const T *from, int64_t count) {
    constexpr int64_t kRowsAhead = 8;
    T *to = gatheredCopy.data();
    int64_t last = plan.numColumns - 1, stride = size;
    device.forEach(plan.numColumns, count, [=](int64_t row) {
      // The hardware does not follow such long strides.
      for (int64_t i = 0; i < count; i += kLineSize)
        __builtin_prefetch(from + std::min(row + kRowsAhead, last) * stride +
                           i);
      std::memcpy(to + row * count, from + row * stride, count * sizeof(T));
    });
  }

  /// Adds in f64, so that the sum of a very long row does not drift.
  void joinRow(const Band &band, SplitRow split) const {
    int64_t count = band.heads * band.width;
    int64_t first = split.row * band.stride;
    for (int64_t start = 0; start < count; start += kBandSize) {
      int64_t strip = std::min(kBandSize, count - start);
      double totals[kBandSize];
      std::fill_n(totals, strip, 0);
      for (int64_t partial = split.begin; partial < split.end; ++partial)
        for (int64_t i = 0; i < strip; ++i)
          totals[i] += partials[partial * count + start + i];
      if (product.rounds)
        std::copy_n(totals, strip, static_cast<T *>(band.sums) + first + start);
      else
        std::copy_n(totals, strip, static_cast<A *>(band.sums) + first + start);
    }
    if (product.hasEpilogue())
      finishRow<A>(product, band, split.row);
  }

  CPUDevice &device;
  Product product;
  const RowPlan &plan;
  const Route *route = &plan.route;
  ProductKernel kernel;
  /// The elements of a dense row, and their bytes.
  const int64_t size, bytes;
  /// One band of each.
  Array<T> gatheredCopy, ownCopy, sumsCopy;
  Array<A> partials;
};

} // namespace

Product describeProduct(const Pattern &pattern, const RowPlan &plan,
                        const Buffer &gathered, bool byColumns) {
  if (byColumns && isHalf(gathered.getElement()))
    fail("a product 'by_columns' takes no half types");
  Product product;
  product.plan = &plan;
  product.valueOrder = plan.entries ? ValueOrder::Pattern : ValueOrder::Plan;
  product.element = gathered.getElement();
  product.heads =
      gathered.getNumElements(pattern.getRank() - 1, gathered.getRank() - 1);
  product.width = gathered.getSize(byColumns ? 0 : -1);
  product.gathered = gathered.getData();
  product.byColumns = byColumns;
  return product;
}

void runProduct(CPUDevice &device, const Product &product,
                ProductKernel kernel) {
  if (!product.heads || !product.width)
    return;
  dispatchAnyFloat(product.element, [&](auto zero) {
    ProductRun<decltype(zero)>(device, product, kernel).run();
  });
}

} // namespace sgrad::runtime::cpu
