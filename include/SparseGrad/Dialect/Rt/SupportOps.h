//===- SupportOps.h - Buffers, checks and loops -----------------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_RT_SUPPORTOPS_H
#define SPARSEGRAD_DIALECT_RT_SUPPORTOPS_H

#include "SparseGrad/Dialect/Rt/Signature.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Rt/SupportOps.h.inc"

#endif // SPARSEGRAD_DIALECT_RT_SUPPORTOPS_H
