//===- ReductionOps.h - Reductions and normalisation ------*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_REDUCTIONOPS_H
#define SPARSEGRAD_DIALECT_OPS_REDUCTIONOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/ReductionOps.h.inc"

namespace sgrad {

// These are no properties of their ops, since stored bytecode lists those by
// position.

/// A softmax's choice of zeros or NaN for nothing but -inf.
constexpr llvm::StringLiteral kSafeAttr = "sgrad.safe";
/// Whether the first of equal extrema gets all of the gradient.
constexpr llvm::StringLiteral kFirstWinsAttr = "sgrad.first_wins";

inline bool isSafeSoftmax(mlir::Operation *op) {
  auto safe = op->getAttrOfType<mlir::BoolAttr>(kSafeAttr);
  return !safe || safe.getValue();
}

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_OPS_REDUCTIONOPS_H
