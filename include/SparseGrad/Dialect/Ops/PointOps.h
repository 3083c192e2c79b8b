//===- PointOps.h - Graphs from points --------------------------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_POINTOPS_H
#define SPARSEGRAD_DIALECT_OPS_POINTOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/PointOps.h.inc"

#endif // SPARSEGRAD_DIALECT_OPS_POINTOPS_H
