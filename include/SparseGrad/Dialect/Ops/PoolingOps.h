//===- PoolingOps.h - Pooling, folding and unfolding ------*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_POOLINGOPS_H
#define SPARSEGRAD_DIALECT_OPS_POOLINGOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/PoolingOps.h.inc"

#endif // SPARSEGRAD_DIALECT_OPS_POOLINGOPS_H
