//===- Product.cpp - What the sparse-dense products share -----------------===//

#include "CPU/Product.h"

namespace sgrad::runtime::cpu {
namespace {

/// Adds in f64, so that the sum of a very long row does not drift.
template <typename T>
void joinRow(const Product &product, SplitRow split) {
  constexpr int64_t kStrip = 64;
  int64_t size = product.heads * product.width;
  const auto *partials = static_cast<const T *>(product.partials);
  T *sums = static_cast<T *>(product.sums) + split.row * size;
  for (int64_t start = 0; start < size; start += kStrip) {
    int64_t count = std::min(kStrip, size - start);
    double totals[kStrip] = {};
    for (int64_t partial = split.begin; partial < split.end; ++partial)
      for (int64_t i = 0; i < count; ++i)
        totals[i] += partials[partial * size + start + i];
    std::copy_n(totals, count, sums + start);
  }
  finishRow<T>(product, split.row);
}

} // namespace

Product describeProduct(const Pattern &pattern, const Schedule &schedule,
                        const Buffer &gathered) {
  Product product;
  product.schedule = &schedule;
  product.element = gathered.getElement();
  product.heads =
      gathered.getNumElements(pattern.getRank() - 1, gathered.getRank() - 1);
  product.width = gathered.getSize(-1);
  product.gathered = gathered.getData();
  return product;
}

Shape getValuesShape(const Pattern &pattern, const Buffer &dense) {
  Shape shape{pattern.getNumEntries()};
  for (int dim = pattern.getRank() - 1; dim + 1 < dense.getRank(); ++dim)
    shape.push_back(dense.getSize(dim));
  return shape;
}

void runProduct(CPUDevice &device, Product product, ProductKernel kernel) {
  const Schedule &schedule = *product.schedule;
  int64_t size = product.heads * product.width;
  if (!size)
    return;
  Buffer partials;
  if (product.sums && schedule.numPartials)
    partials = device.allocate(product.element, {schedule.numPartials, size});
  product.partials = partials.getData();

  device.parallelFor(
      int64_t(schedule.chunks.size()) - 1,
      double(schedule.numEntries + schedule.numRows) * (size + 4),
      [&](int64_t begin, int64_t end) { kernel(product, begin, end); });
  if (!partials)
    return;
  dispatchFloat(product.element, [&](auto zero) {
    int64_t count = schedule.splitRows.size();
    device.forEach(count, double(size) * schedule.numPartials / count,
                   [&](int64_t i) {
                     joinRow<decltype(zero)>(product, schedule.splitRows[i]);
                   });
  });
}

} // namespace sgrad::runtime::cpu
