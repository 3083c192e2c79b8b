//===- Sddmm.cpp - A dense product at a pattern's entries -----------------===//

#include "CPU/Product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Sddmm.cpp"
#include <hwy/foreach_target.h>

#include "CPU/Product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

static void walkDots(const Product &product, const Band &band, int64_t begin,
                     int64_t end) {
  walkChunks</*kSums=*/false, /*kDots=*/true>(product, band, begin, end);
}

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(walkDots);

Buffer CPUDevice::sddmm(const Pattern &pattern, const Buffer &x,
                        const Buffer &y, double alpha) {
  Product product = describeProduct(
      pattern, getSchedule(*this, pattern, /*transposed=*/false), y);
  Shape shape = getSddmmShape(pattern, y);
  Buffer result = product.width ? allocate(y.getElement(), shape)
                                : allocateZeros(y.getElement(), shape);
  product.own = x.getData();
  product.dots = result.getData();
  product.epilogue.alpha = alpha;
  runProduct(*this, product, HWY_DYNAMIC_DISPATCH(walkDots));
  return result;
}

} // namespace sgrad::runtime::cpu
#endif
