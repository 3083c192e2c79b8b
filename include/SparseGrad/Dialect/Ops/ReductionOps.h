//===- ReductionOps.h - Reductions and normalisation ------*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_REDUCTIONOPS_H
#define SPARSEGRAD_DIALECT_OPS_REDUCTIONOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/ReductionOps.h.inc"

namespace sgrad {

/// A softmax's choice of zeros or NaN for nothing but -inf. It is no property
/// of the op, since stored bytecode lists those by position.
constexpr llvm::StringLiteral kSafeAttr = "sgrad.safe";

inline bool isSafeSoftmax(mlir::Operation *op) {
  auto safe = op->getAttrOfType<mlir::BoolAttr>(kSafeAttr);
  return !safe || safe.getValue();
}

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_OPS_REDUCTIONOPS_H
