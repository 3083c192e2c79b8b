//===- SupportOps.h - Buffers, checks and loops -----------*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_RUNTIME_SUPPORTOPS_H
#define SPARSEGRAD_DIALECT_RUNTIME_SUPPORTOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Runtime/SupportOps.h.inc"

#endif // SPARSEGRAD_DIALECT_RUNTIME_SUPPORTOPS_H
