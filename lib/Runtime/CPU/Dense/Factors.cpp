//===- Factors.cpp - The factors of a product in bf16 ---------------------===//

#include "Factors.h"

#include <algorithm>

namespace sgrad::runtime::cpu {

Buffer widenFactor(CPUDevice &device, const Buffer &factor) {
  Buffer wide = device.allocate(SGRAD_F32, factor.getShape());
  const int64_t size = factor.getNumElements();
  device.parallelFor(size, size, [&](int64_t begin, int64_t end) {
    std::copy_n(factor.getData<BFloat16>() + begin, end - begin,
                wide.getData<float>() + begin);
  });
  return wide;
}

Buffer pairFactor(CPUDevice &device, const Buffer &factor, bool sumsLast) {
  const int dim = factor.getRank() - (sumsLast ? 1 : 2);
  const int64_t terms = factor.getSize(dim), pairs = divideCeil(terms, 2);
  Shape shape = factor.getShape();
  shape[dim] = pairs;
  if (sumsLast && terms % 2 == 0 &&
      uintptr_t(factor.getData()) % alignof(float) == 0)
    return {factor.getView().owner, factor.getData(), SGRAD_F32, shape};

  Buffer paired = device.allocate(SGRAD_F32, shape);
  const auto *from = factor.getData<uint16_t>();
  auto *to = paired.getData<uint16_t>();
  const int64_t outer = factor.getNumElements(0, dim);
  if (sumsLast) {
    device.forEach(outer, terms, [&](int64_t row) {
      to[2 * pairs * (row + 1) - 1] = 0;
      std::copy_n(from + terms * row, terms, to + 2 * pairs * row);
    });
    return paired;
  }
  const int64_t width = shape.back();
  device.forEach(outer * pairs, 2 * width, [&](int64_t row) {
    const int64_t term = row % pairs * 2;
    const uint16_t *first = from + (row / pairs * terms + term) * width;
    const bool isLast = term + 1 == terms;
    uint16_t *__restrict out = to + 2 * row * width;
    for (int64_t j = 0; j < width; ++j) {
      out[2 * j] = first[j];
      out[2 * j + 1] = isLast ? 0 : first[width + j];
    }
  });
  return paired;
}

} // namespace sgrad::runtime::cpu
