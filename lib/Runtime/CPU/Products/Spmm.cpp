//===- Spmm.cpp - Sparse times dense --------------------------------------===//

#include "BlockSpmm.h"
#include "Product.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Products/Spmm.cpp"
#include <hwy/foreach_target.h>

#include "Product-inl.h"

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

static Buffer spmm(CPUDevice &device, const SpmmArgs &args) {
  Product product = describeProduct(
      args.pattern, getRowPlan(device, args.pattern, args.transposed), args.x,
      args.byColumns);
  Buffer result = device.allocate(
      getProductElement(args),
      args.byColumns ? Shape{product.width, product.plan->numRows}
                     : getProductShape(args.pattern, args.x, args.transposed));
  product.values = args.values;
  product.rounds = isHalf(result.getElement());
  product.sums = result.getData();
  product.epilogue = {args.alpha, args.beta,
                      getActivation(args.relu, args.negativeSlope),
                      args.negativeSlope};
  if (args.addend && args.beta != 0) {
    product.addend = args.addend.getData();
    product.addendIsBias = args.addend.getRank() == 1;
  }
  runProduct(device, product,
             product.usesBlocks() ? getBlockKernel()
                                  : HWY_DYNAMIC_DISPATCH(walkSums));
  return result;
}

static const RegisterKernels<spmm> registration;

} // namespace sgrad::runtime::cpu
#endif
