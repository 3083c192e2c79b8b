//===- ActivationOps.h - Activation functions -------------*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_ACTIVATIONOPS_H
#define SPARSEGRAD_DIALECT_OPS_ACTIVATIONOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/ActivationOps.h.inc"

#endif // SPARSEGRAD_DIALECT_OPS_ACTIVATIONOPS_H
