//===- TypeInference.cpp - InferTypeOpInterface by shape rule -------------===//

#include "TypeInference.h"
#include "SparseGrad/Dialect/ShapeRule.h"

#include "mlir/IR/OwningOpRef.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace sgrad {

bool TypeInferenceBase::isCompatibleReturnTypes(TypeRange lhs, TypeRange rhs) {
  return llvm::equal(lhs, rhs, [](Type first, Type second) {
    return succeeded(verifyCompatibleShape(first, second)) &&
           getElementTypeOrSelf(first) == getElementTypeOrSelf(second) &&
           getSparseRank(first) == getSparseRank(second);
  });
}

LogicalResult
TypeInferenceBase::infer(StringRef name, bool refines, MLIRContext *context,
                         std::optional<Location> loc, ValueRange operands,
                         DictionaryAttr attributes, OpaqueProperties properties,
                         SmallVectorImpl<Type> &types) {
  OperationState state(loc.value_or(UnknownLoc::get(context)), name);
  if (properties) {
    // Only an op can turn its properties back into attributes.
    OwningOpRef<Operation *> holder = Operation::create(
        state.location, state.name, {}, {}, NamedAttrList(), properties, {}, 0);
    state.attributes = holder.get()->getAttrDictionary();
  }
  if (attributes)
    for (NamedAttribute attribute : attributes)
      state.attributes.set(attribute.getName(), attribute.getValue());
  state.addOperands(operands);

  SmallVector<Type> inferred;
  if (failed(ShapeRule::inferResultTypes(state, inferred, loc.has_value())))
    return failure();
  if (!refines)
    types.append(inferred);
  else if (!isCompatibleReturnTypes(inferred, types))
    return emitOptionalError(loc, "'", name, "' op gives ", inferred, ", not ",
                             types);
  return success();
}

} // namespace sgrad
