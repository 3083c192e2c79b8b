//===- PatternOps.h - Ops on patterns ---------------------*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_RUNTIME_PATTERNOPS_H
#define SPARSEGRAD_DIALECT_RUNTIME_PATTERNOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Runtime/PatternOps.h.inc"

#endif // SPARSEGRAD_DIALECT_RUNTIME_PATTERNOPS_H
