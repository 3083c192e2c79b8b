//===- LossOps.h - Loss functions -------------------------*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_LOSSOPS_H
#define SPARSEGRAD_DIALECT_OPS_LOSSOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/LossOps.h.inc"

#endif // SPARSEGRAD_DIALECT_OPS_LOSSOPS_H
