//===- RandomOps.h - Random draws -------------------------*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_RANDOMOPS_H
#define SPARSEGRAD_DIALECT_OPS_RANDOMOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/RandomOps.h.inc"

#endif // SPARSEGRAD_DIALECT_OPS_RANDOMOPS_H
