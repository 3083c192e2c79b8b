//===- ReductionOps.h - Reductions and normalisation ------*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_REDUCTIONOPS_H
#define SPARSEGRAD_DIALECT_OPS_REDUCTIONOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/ReductionOps.h.inc"

#endif // SPARSEGRAD_DIALECT_OPS_REDUCTIONOPS_H
