//===- ProgramOps.h - Differentiation and printing --------*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_PROGRAMOPS_H
#define SPARSEGRAD_DIALECT_OPS_PROGRAMOPS_H

#include "SparseGrad/Dialect/Dialect.h"

namespace sgrad {
/// Checks that `wrt` lists distinct floating-point parameters of `type`.
mlir::LogicalResult
verifyWrt(mlir::FunctionType type, llvm::ArrayRef<int64_t> wrt,
          llvm::function_ref<mlir::InFlightDiagnostic()> emitError);
} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/ProgramOps.h.inc"

#endif // SPARSEGRAD_DIALECT_OPS_PROGRAMOPS_H
