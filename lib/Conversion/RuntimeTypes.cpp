//===- RuntimeTypes.cpp - MLIR's types, for the runtime -------------------===//

#include "SparseGrad/Conversion/RuntimeTypes.h"
#include "SparseGrad/Dialect/Dialect.h"
#include "SparseGrad/Dialect/Layout.h"
#include "SparseGrad/Runtime/Elements.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace sgrad {

static bool isType(const runtime::ElementInfo &info, Type type) {
  switch (info.element) {
  case SGRAD_I1:
    return type.isSignlessInteger(1);
  case SGRAD_I8:
  case SGRAD_I16:
  case SGRAD_I32:
    return type.isSignlessInteger(8 * info.bytes);
  case SGRAD_I64:
    return type.isSignlessInteger(64) || type.isIndex();
  case SGRAD_F32:
    return type.isF32();
  case SGRAD_F64:
    return type.isF64();
  case SGRAD_F16:
    return type.isF16();
  case SGRAD_BF16:
    return type.isBF16();
  }
  llvm_unreachable("unknown element type");
}

std::optional<SgradElement> findRuntimeElement(Type element) {
  for (const runtime::ElementInfo &info : runtime::kElements)
    if (isType(info, element))
      return info.element;
  return std::nullopt;
}

SgradElement getRuntimeElement(Type element) {
  if (std::optional<SgradElement> found = findRuntimeElement(element))
    return *found;
  llvm::reportFatalInternalError("the runtime lacks an element type that the "
                                 "compiler has accepted");
}

SgradType getRuntimeType(Type type) {
  SgradType described{};
  if (isa<RulebookType>(type)) {
    described.layout = SGRAD_RULEBOOK;
    return described;
  }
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
