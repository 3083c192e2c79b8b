//===- OpSupport.h - What the definition of every op family needs -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_OPSUPPORT_H
#define SPARSEGRAD_DIALECT_OPS_OPSUPPORT_H

#include "../Autodiff/Autodiff.h"

#include "SparseGrad/Dialect/Decomposer.h"
#include "SparseGrad/Dialect/ShapeRule.h"
#include "SparseGrad/Dialect/SparseParts.h"

#include "llvm/ADT/SmallVectorExtras.h"

namespace sgrad {

/// A `dim` that the shape rule has checked, counted from the front.
inline int64_t normalizeDim(int64_t dim, mlir::Value tensor) {
  return dim < 0 ? dim + getRank(tensor) : dim;
}

/// `list` with one element replaced.
inline Sizes replaceAt(Exprs list, int64_t index, Expr element) {
  Sizes replaced(list);
  replaced[index] = element;
  return replaced;
}

/// Which axis of what `tensor` stores is its dense dimension `dim`.
inline int64_t getStoredAxis(mlir::Value tensor, int64_t dim) {
  return isSparse(tensor) ? dim - getSparseRank(tensor.getType()) + 1 : dim;
}

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_OPS_OPSUPPORT_H
