//===- PatternOps.h - Ops on patterns ---------------------------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_RT_PATTERNOPS_H
#define SPARSEGRAD_DIALECT_RT_PATTERNOPS_H

#include "SparseGrad/Dialect/Rt/Signature.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Rt/PatternOps.h.inc"

#endif // SPARSEGRAD_DIALECT_RT_PATTERNOPS_H
