//===- Product.cpp - Cache blocking of the sparse products ----------------===//
//
// Gathers run at the speed of the cache that holds their rows. So where dense
// rows are wide and each is gathered often, a product takes one block of their
// columns (a band) at a time, from a compact copy that fits a nearer cache than
// the whole.
//
//===----------------------------------------------------------------------===//

#include "CPU/Product.h"

#include <cstring>

namespace sgrad::runtime::cpu {
namespace {

constexpr int64_t kCacheLine = 64, kBandBytes = 4 * kCacheLine;
/// How often a row must be gathered to repay copying it.
constexpr int64_t kMinReuse = 8;
constexpr int64_t kL2Bytes = 384 << 10, kMinStreamedBytes = 8 << 20;

/// `to[i] = from[sources[i]]`, for blocks of `heads`. Both directions of a
/// permutation are gathers, since threads that scatter fight over cache lines.
template <typename T>
void permuteValues(CPUDevice &device, const T *from,
                   const Array<int32_t> &sources, int64_t heads, T *to) {
  const int32_t *source = sources.data();
  if (heads == 1)
    return device.parallelFor(
        sources.size(), 8.0 * sources.size(), [&](int64_t begin, int64_t end) {
          gatherValues(from, 1, sources, begin, end, to + begin);
        });
  device.forEach(sources.size(), 8 + heads, [=](int64_t i) {
    std::copy_n(from + source[i] * heads, heads, to + i * heads);
  });
}

template <typename T>
class BandedProduct {
public:
  BandedProduct(CPUDevice &device, const Product &product, ProductKernel kernel)
      : device(device), product(product), plan(*product.plan), kernel(kernel),
        size(product.heads * product.width) {}

  void run() {
    int64_t heads = product.heads, width = product.width;
    int64_t bytes = size * sizeof(T);
    bool isReused = plan.numEntries >= kMinReuse * plan.numColumns;
    bool isBanded = isReused && bytes >= 2 * kBandBytes &&
                    plan.numColumns * bytes > kL2Bytes;
    if (isBanded) {
      heads = std::max<int64_t>(kBandSize / width, 1);
      width = divideCeil(width, divideCeil(width, kBandSize));
      if (width < product.width)
        width = divideCeil(width, kLineSize) * kLineSize;
    }
    // A row that straddles cache lines costs one more on every gather.
    bool straddles = bytes % kCacheLine == 0 &&
                     reinterpret_cast<uintptr_t>(product.gathered) % kCacheLine;
    if (isBanded || (isReused && straddles))
      copy = device.allocateArray<T>(plan.numColumns * heads * width);
    if (product.sums && plan.numPartials)
      partials = device.allocateArray<Accumulator<T>>(
          checkedProduct(plan.numPartials, heads * width));

    // Several bands would each repeat the gather of a transpose's values.
    Array<T> values, dots;
    auto *result = static_cast<T *>(product.dots);
    if (!product.valuesInOrder && width < product.width) {
      values = device.allocateArray<T>(plan.numEntries * product.heads);
      permuteValues(device, static_cast<const T *>(product.values),
                    plan.entries, product.heads, values.data());
      product.values = values.data();
      product.valuesInOrder = true;
    }
    if (result && plan.positions) {
      dots = device.allocateArray<T>(plan.numEntries * product.heads);
      product.dots = dots.data();
    }
    for (int64_t head = 0; head < product.heads; head += heads)
      for (int64_t start = 0; start < product.width; start += width)
        runBand(head, std::min(heads, product.heads - head), start,
                std::min(width, product.width - start));
    if (dots)
      permuteValues(device, dots.data(), plan.positions, product.heads, result);
  }

private:
  static constexpr int64_t kBandSize = kBandBytes / sizeof(T);
  static constexpr int64_t kLineSize = kCacheLine / sizeof(T);

  void runBand(int64_t firstHead, int64_t heads, int64_t start, int64_t width) {
    const T *gathered = static_cast<const T *>(product.gathered) +
                        firstHead * product.width + start;
    int64_t stride = size, count = heads * width;
    if (copy) {
      copyBand(gathered, count);
      gathered = copy.data();
      stride = count;
    }
    bool prefetch = plan.numColumns * stride > kL2Bytes / int64_t(sizeof(T));
    bool stream = product.sums && !product.hasEpilogue() &&
                  product.width % kLineSize == 0 &&
                  plan.numRows * size >= kMinStreamedBytes / int64_t(sizeof(T));
    Band band{firstHead, heads,    start,  width,          gathered,
              stride,    prefetch, stream, partials.data()};
    device.parallelFor(
        int64_t(plan.chunks.size()) - 1,
        double(plan.numEntries + plan.numRows) * (count + 4),
        [&](int64_t begin, int64_t end) { kernel(product, band, begin, end); });
    if (partials) {
      int64_t rows = plan.splitRows.size();
      device.forEach(rows, double(partials.size()) / rows,
                     [&](int64_t i) { joinRow(band, plan.splitRows[i]); });
    }
  }

  void copyBand(const T *from, int64_t count) {
    constexpr int64_t kRowsAhead = 8;
    T *to = copy.data();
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
    T *sums = static_cast<T *>(product.sums) + split.row * size +
              band.firstHead * product.width + band.start;
    for (int64_t start = 0; start < count; start += kBandSize) {
      int64_t strip = std::min(kBandSize, count - start);
      double totals[kBandSize];
      std::fill_n(totals, strip, 0);
      for (int64_t partial = split.begin; partial < split.end; ++partial)
        for (int64_t i = 0; i < strip; ++i)
          totals[i] += partials[partial * count + start + i];
      std::copy_n(totals, strip, sums + start);
    }
    finishRow<T>(product, band, split.row);
  }

  CPUDevice &device;
  Product product;
  const RowPlan &plan;
  ProductKernel kernel;
  /// The elements of a dense row.
  const int64_t size;
  Array<T> copy;
  Array<Accumulator<T>> partials;
};

} // namespace

Product describeProduct(const Pattern &pattern, const RowPlan &plan,
                        const Buffer &gathered) {
  Product product;
  product.plan = &plan;
  product.valuesInOrder = !plan.entries;
  product.element = gathered.getElement();
  product.heads =
      gathered.getNumElements(pattern.getRank() - 1, gathered.getRank() - 1);
  product.width = gathered.getSize(-1);
  product.gathered = gathered.getData();
  return product;
}

void runProduct(CPUDevice &device, const Product &product,
                ProductKernel kernel) {
  if (!product.heads || !product.width)
    return;
  dispatchFloat(product.element, [&](auto zero) {
    BandedProduct<decltype(zero)>(device, product, kernel).run();
  });
}

} // namespace sgrad::runtime::cpu
