//===- LoopUtils.h - Reading scf loops --------------------------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_LOOPUTILS_H
#define SPARSEGRAD_DIALECT_LOOPUTILS_H

#include "SparseGrad/Dialect/Emitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace sgrad {

/// Whether `lhs` comes before `rhs`, as `loop` compares its bounds.
inline Expr buildIsBelow(Emitter &b, mlir::scf::ForOp loop, mlir::Value lhs,
                         mlir::Value rhs) {
  using mlir::arith::CmpIPredicate;
  return b.wrap(b.createOrFold<mlir::arith::CmpIOp>(
      loop.getUnsignedCmp() ? CmpIPredicate::ult : CmpIPredicate::slt, lhs,
      rhs));
}

inline Expr buildRunsAtAll(Emitter &b, mlir::scf::ForOp loop) {
  return buildIsBelow(b, loop, loop.getLowerBound(), loop.getUpperBound());
}

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_LOOPUTILS_H
