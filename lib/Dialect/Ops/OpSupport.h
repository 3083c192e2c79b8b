//===- OpSupport.h - What every op family needs -----------------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_OPSUPPORT_H
#define SPARSEGRAD_DIALECT_OPS_OPSUPPORT_H

#include "SparseGrad/Dialect/Decomposer.h"
#include "SparseGrad/Dialect/GradOps.h"
#include "SparseGrad/Dialect/ShapeRule.h"
#include "SparseGrad/Dialect/SparseParts.h"
#include "TypeInference.h"

#include "llvm/ADT/SmallVectorExtras.h"

namespace sgrad {

template <typename... Ops>
void SgradDialect::addOps() {
  addOperations<Ops...>();
  (attachTypeInference<Ops>(getContext()), ...);
}

/// A `dim` that the shape rule has checked, counted from the front.
inline int64_t normalizeDim(int64_t dim, mlir::Value tensor) {
  return dim < 0 ? dim + getRank(tensor) : dim;
}

/// Which axis of what `tensor` stores is its dense dimension `dim`.
inline int64_t getStoredAxis(mlir::Value tensor, int64_t dim) {
  return isSparse(tensor) ? dim - getSparseRank(tensor.getType()) + 1 : dim;
}

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_OPS_OPSUPPORT_H
