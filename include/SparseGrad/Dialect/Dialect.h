//===- Dialect.h - The dialects, types and interfaces -----------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_DIALECT_H
#define SPARSEGRAD_DIALECT_DIALECT_H

#include "SparseGrad/Dialect/Layout.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace sgrad {

class Decomposer;
class Expr;
class ReverseSweep;
class ShapeRule;

using Values = llvm::SmallVector<mlir::Value>;

/// How the operands of a backward op are laid out: a cotangent for each output,
/// the result, the byproducts, then the forward op's operands.
struct GradOpInfo {
  llvm::StringLiteral forwardName;
  unsigned numOutputs, numByproducts;
  bool savesResult, savesOperands;
};

namespace detail {
mlir::LogicalResult verifyShapes(mlir::Operation *op);
mlir::LogicalResult verifyNoUnknownAttributes(mlir::Operation *op);
} // namespace detail

// OpBase.td and Rt/OpBase.td describe the traits.

template <typename Op>
struct NoUnknownAttributes : mlir::OpTrait::TraitBase<Op, NoUnknownAttributes> {
  static mlir::LogicalResult verifyTrait(mlir::Operation *op) {
    return detail::verifyNoUnknownAttributes(op);
  }
};
template <typename Op>
struct DeclaresResultType : mlir::OpTrait::TraitBase<Op, DeclaresResultType> {};
template <typename Op>
struct Pointwise : mlir::OpTrait::TraitBase<Op, Pointwise> {};
template <typename Op>
struct MixesPrecisions : mlir::OpTrait::TraitBase<Op, MixesPrecisions> {};
template <typename Op>
struct SharedResults : mlir::OpTrait::TraitBase<Op, SharedResults> {};

namespace rt {
using Effects = llvm::SmallVectorImpl<mlir::MemoryEffects::EffectInstance>;
void getBufferEffects(mlir::Operation *op, Effects &effects);
} // namespace rt

/// Whether `type` is a pattern, a rulebook or a tape.
bool isHandle(mlir::Type type);

/// Whether values of `type` have gradients.
bool isDifferentiable(mlir::Type type);

/// Attaches `Model` to those ops of `dialect` that `filter` accepts. One
/// instance of a model then serves many ops, which compiles much faster.
template <typename Model, typename Filter>
void attachToOps(mlir::Dialect *dialect, Filter filter) {
  for (mlir::RegisteredOperationName name :
       dialect->getContext()->getRegisteredOperations())
    if (&name.getDialect() == dialect && filter(name))
      name.attachInterface<Model>();
}

} // namespace sgrad

#include "SparseGrad/Dialect/Dialect.h.inc"
#include "SparseGrad/Dialect/Enums.h.inc"
#include "SparseGrad/Dialect/Interfaces.h.inc"
#include "SparseGrad/Dialect/RtDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "SparseGrad/Dialect/Attributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "SparseGrad/Dialect/Types.h.inc"

#endif // SPARSEGRAD_DIALECT_DIALECT_H
