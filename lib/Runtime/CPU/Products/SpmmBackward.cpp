//===- SpmmBackward.cpp - Both gradients of sparse times dense ------------===//
//
// One pass over the transpose gathers each row of the cotangent once for both
// gradients, and the values' gradient is then permuted into the pattern's
// order. For narrow rows that permutation costs more than a second pass.
//
//===----------------------------------------------------------------------===//

#include "Product.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Products/SpmmBackward.cpp"
#include <hwy/foreach_target.h>

#include "Product-inl.h"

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

static SpmmBackwardResults spmmBackward(CPUDevice &device,
                                        const SpmmBackwardArgs &args) {
  const Pattern &pattern = args.pattern;
  const Buffer &values = args.values;
  const Buffer &x = args.x;
  dispatchFloat(x.getElement(), [](auto) {});
  Product product =
      describeProduct(pattern, getRowPlan(device, pattern, /*transposed=*/true),
                      args.cotangent, args.byColumns);
  constexpr int64_t kMinFusedBytes = 384;
  if (product.width * getElementBytes(product.element) < kMinFusedBytes) {
    SpmmArgs transposed{pattern,
                        values,
                        args.cotangent,
                        /*addend=*/{},
                        /*transposed=*/true,
                        args.alpha};
    transposed.byColumns = args.byColumns;
    return {kernels::sddmm(device, {pattern, args.cotangent, x, args.alpha,
                                    args.byColumns})
                .reshape(values.getShape()),
            kernels::spmm(device, transposed)};
  }

  SpmmBackwardResults gradients{
      device.allocate(x.getElement(), values.getShape()),
      device.allocate(x.getElement(), x.getShape())};
  product.values = values;
  product.own = x.getData();
  product.sums = gradients.xGradient.getData();
  product.dots = gradients.valuesGradient;
  product.epilogue.alpha = args.alpha;
  runProduct(device, product, HWY_DYNAMIC_DISPATCH(walkBoth));
  return gradients;
}

static const RegisterKernels<spmmBackward> registration;

} // namespace sgrad::runtime::cpu
#endif
