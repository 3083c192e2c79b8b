//===- SpmmBackward.cpp - Both gradients of sparse times dense ------------===//
//
// One walk of the transpose gathers each row of the cotangent once for both,
// and the values' gradient is then put in the pattern's order. For narrow rows
// that costs more than a second walk.
//
//===----------------------------------------------------------------------===//

#include "CPU/Product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/SpmmBackward.cpp"
#include <hwy/foreach_target.h>

#include "CPU/Product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

static void walkBoth(const Product &product, const Band &band, int64_t begin,
                     int64_t end) {
  walkChunks</*kSums=*/true, /*kDots=*/true>(product, band, begin, end);
}

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(walkBoth);

SpmmGradients CPUDevice::spmmBackward(const Pattern &pattern,
                                      const Buffer &values, const Buffer &x,
                                      const Buffer &cotangent, double alpha) {
  constexpr int64_t kMinFusedBytes = 384;
  if (x.getSize(-1) * getElementBytes(x.getElement()) < kMinFusedBytes)
    return {sddmm(pattern, cotangent, x, alpha).reshape(values.getShape()),
            spmm(pattern, values, cotangent, {}, {/*transposed=*/true, alpha})};

  Product product = describeProduct(
      pattern, getSchedule(*this, pattern, /*transposed=*/true), cotangent);
  SpmmGradients gradients{allocate(x.getElement(), values.getShape()),
                          allocate(x.getElement(), x.getShape())};
  product.values = values.getData();
  product.own = x.getData();
  product.sums = gradients.x.getData();
  product.dots = gradients.values.getData();
  product.epilogue.alpha = alpha;
  runProduct(*this, product, HWY_DYNAMIC_DISPATCH(walkBoth));
  return gradients;
}

} // namespace sgrad::runtime::cpu
#endif
