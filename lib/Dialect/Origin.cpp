//===- Origin.cpp - Which op of the user's an op came from ----------------===//

#include "SparseGrad/Dialect/Origin.h"

#include "mlir/IR/BuiltinAttributes.h"

using namespace mlir;

namespace sgrad {

static constexpr StringLiteral kOriginKey = "sgrad.origin";

/// Null if the op at `loc` is as the user wrote it.
static StringAttr getDescription(Location loc) {
  auto fused = dyn_cast<FusedLocWith<DictionaryAttr>>(loc);
  return fused ? fused.getMetadata().getAs<StringAttr>(kOriginKey) : nullptr;
}

std::string describeOrigin(Operation *op) {
  if (StringAttr description = getDescription(op->getLoc()))
    return description.str();
  return ("'" + op->getName().getStringRef() + "' op").str();
}

Location withOrigin(Location loc, const Twine &description) {
  MLIRContext *context = loc.getContext();
  NamedAttribute origin(kOriginKey, StringAttr::get(context, description));
  return FusedLoc::get(context, loc, DictionaryAttr::get(context, origin));
}

Location getOrigin(Operation *op) {
  if (getDescription(op->getLoc()))
    return op->getLoc();
  return withOrigin(op->getLoc(), describeOrigin(op));
}

Location getGradientOrigin(Operation *op) {
  constexpr StringLiteral kPrefix = "the gradient of ";
  std::string description = describeOrigin(op);
  StringRef name = description;
  if (name.starts_with(kPrefix))
    return op->getLoc();
  name.consume_back(" op");
  return withOrigin(op->getLoc(), kPrefix + name);
}

} // namespace sgrad
