//===- Sddmm.cpp - A dense product at a pattern's entries -----------------===//

#include "Product.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Products/Sddmm.cpp"
#include <hwy/foreach_target.h>

#include "Product-inl.h"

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

static Buffer sddmm(CPUDevice &device, const SddmmArgs &args) {
  const Buffer &y = args.y;
  Product product = describeProduct(
      args.pattern, getRowPlan(device, args.pattern, /*transposed=*/false), y,
      args.byColumns);
  Shape shape = getSddmmShape(args.pattern, y);
  requireWidening(SddmmArgs::kName, y, args.widens);
  SgradElement element = getAccumulatorElement(y.getElement());
  Buffer result = product.width ? device.allocate(element, shape)
                                : device.allocateZeros(element, shape);
  product.own = args.x.getData();
  product.dots = result;
  product.epilogue.alpha = args.alpha;
  runProduct(device, product, HWY_DYNAMIC_DISPATCH(walkDots));
  return result;
}

static const RegisterKernels<sddmm> registration;

} // namespace sgrad::runtime::cpu
#endif
