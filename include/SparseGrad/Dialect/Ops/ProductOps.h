//===- ProductOps.h - Matrix products and attention -------*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_PRODUCTOPS_H
#define SPARSEGRAD_DIALECT_OPS_PRODUCTOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/ProductOps.h.inc"

#endif // SPARSEGRAD_DIALECT_OPS_PRODUCTOPS_H
