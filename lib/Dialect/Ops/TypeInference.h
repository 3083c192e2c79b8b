//===- TypeInference.h - InferTypeOpInterface by shape rule -----*- C++ -*-===//
//
// The interface is attached as an external model. Declared in TableGen, it
// would run each rule a second time in the verifier, and add builders to every
// op, which take most of the dialect's build time.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_DIALECT_OPS_TYPEINFERENCE_H
#define SPARSEGRAD_DIALECT_OPS_TYPEINFERENCE_H

#include "SparseGrad/Dialect/Dialect.h"

#include "mlir/Interfaces/InferTypeOpInterface.h"

namespace sgrad {

/// The methods that are the same for every op.
struct TypeInferenceBase {
  /// A type may be more or less static than the inferred one, and may have any
  /// layout with as many sparse dimensions.
  static bool isCompatibleReturnTypes(mlir::TypeRange lhs, mlir::TypeRange rhs);

  /// With `refines`, `types` must already be compatible, and stay as they are.
  static mlir::LogicalResult
  infer(llvm::StringRef name, bool refines, mlir::MLIRContext *context,
        std::optional<mlir::Location> loc, mlir::ValueRange operands,
        mlir::DictionaryAttr attributes, mlir::OpaqueProperties properties,
        llvm::SmallVectorImpl<mlir::Type> &types);
};

template <typename Op>
struct TypeInference
    : mlir::InferTypeOpInterface::FallbackModel<TypeInference<Op>> {
  template <bool Refines>
  static mlir::LogicalResult
  infer(mlir::MLIRContext *context, std::optional<mlir::Location> loc,
        mlir::ValueRange operands, mlir::DictionaryAttr attributes,
        mlir::OpaqueProperties properties, mlir::RegionRange,
        llvm::SmallVectorImpl<mlir::Type> &types) {
    return TypeInferenceBase::infer(Op::getOperationName(), Refines, context,
                                    loc, operands, attributes, properties,
                                    types);
  }
  // NOLINTBEGIN(readability-identifier-naming): the interface calls these.
  static constexpr auto inferReturnTypes = infer<false>;
  static constexpr auto refineReturnTypes = infer<true>;
  static constexpr auto isCompatibleReturnTypes =
      TypeInferenceBase::isCompatibleReturnTypes;
  // NOLINTEND(readability-identifier-naming)
};

template <typename Op>
void attachTypeInference(mlir::MLIRContext *context) {
  if constexpr (Op::template hasTrait<ShapeRuleOpInterface::Trait>() &&
                !Op::template hasTrait<DeclaresResultType>())
    mlir::RegisteredOperationName::lookup(Op::getOperationName(), context)
        ->template attachInterface<TypeInference<Op>>();
}

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_OPS_TYPEINFERENCE_H
