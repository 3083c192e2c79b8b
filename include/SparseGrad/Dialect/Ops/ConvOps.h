//===- ConvOps.h - Dense convolutions ---------------------*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_CONVOPS_H
#define SPARSEGRAD_DIALECT_OPS_CONVOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/ConvOps.h.inc"

#endif // SPARSEGRAD_DIALECT_OPS_CONVOPS_H
