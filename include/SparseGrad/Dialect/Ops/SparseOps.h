//===- SparseOps.h - Making and reading sparse tensors ----*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_SPARSEOPS_H
#define SPARSEGRAD_DIALECT_OPS_SPARSEOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/SparseOps.h.inc"

#endif // SPARSEGRAD_DIALECT_OPS_SPARSEOPS_H
