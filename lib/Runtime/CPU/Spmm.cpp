//===- Spmm.cpp - Sparse times dense --------------------------------------===//

#include "CPU/Product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Spmm.cpp"
#include <hwy/foreach_target.h>

#include "CPU/Product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

static void walkSums(const Product &product, const Band &band, int64_t begin,
                     int64_t end) {
  walkChunks</*kSums=*/true, /*kDots=*/false>(product, band, begin, end);
}

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(walkSums);

Buffer CPUDevice::spmm(const Pattern &pattern, const Buffer &values,
                       const Buffer &x, const Buffer &addend,
                       const SpmmOptions &options) {
  Product product = describeProduct(
      pattern, getSchedule(*this, pattern, options.transposed), x);
  Buffer result =
      allocate(x.getElement(), getProductShape(pattern, x, options.transposed));
  product.values = values.getData();
  product.sums = result.getData();
  product.epilogue = options;
  if (addend && options.beta != 0) {
    product.addend = addend.getData();
    product.addendIsBias = addend.getRank() == 1;
  }
  runProduct(*this, product, HWY_DYNAMIC_DISPATCH(walkSums));
  return result;
}

} // namespace sgrad::runtime::cpu
#endif
