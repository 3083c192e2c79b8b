//===- ShapeOps.h - Rearranging and indexing --------------*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_SHAPEOPS_H
#define SPARSEGRAD_DIALECT_OPS_SHAPEOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/ShapeOps.h.inc"

#endif // SPARSEGRAD_DIALECT_OPS_SHAPEOPS_H
