//===- RuntimeTypes.cpp - MLIR's types, for the runtime -------------------===//

#include "SparseGrad/Conversion/RuntimeTypes.h"
#include "SparseGrad/Dialect/Layout.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace sgrad {

SgradElement getRuntimeElement(Type element) {
  if (element.isFloat())
    return element.isF32() ? SGRAD_F32 : SGRAD_F64;
  switch (element.isIndex() ? 64 : element.getIntOrFloatBitWidth()) {
  case 1:
    return SGRAD_I1;
  case 8:
    return SGRAD_I8;
  case 16:
    return SGRAD_I16;
  case 32:
    return SGRAD_I32;
  default:
    return SGRAD_I64;
  }
}

SgradType getRuntimeType(Type type) {
  SgradType described{};
  described.layout = SGRAD_SCALAR;
  described.element = getRuntimeElement(getElementTypeOrSelf(type));
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return described;
  described.layout = SGRAD_DENSE;
  if (std::optional<Layout> layout = Layout::get(type)) {
    constexpr SgradLayout kLayouts[] = {SGRAD_COO, SGRAD_CSR, SGRAD_CSC};
    described.layout = kLayouts[layout->kind];
    described.sparseRank = int32_t(layout->sparseRank);
  }
  described.rank = int32_t(tensor.getRank());
  for (auto [dim, size] : llvm::enumerate(tensor.getShape()))
    described.shape[dim] = ShapedType::isDynamic(size) ? -1 : size;
  return described;
}

std::string formatSite(Location loc) {
  auto site = loc->findInstanceOf<FileLineColRange>();
  if (!site)
    return "<unknown>";
  return llvm::formatv("{0}:{1}:{2}", site.getFilename().getValue(),
                       site.getStartLine(), site.getStartColumn());
}

} // namespace sgrad
