//===- MathOps.h - Elementary functions -------------------*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_MATHOPS_H
#define SPARSEGRAD_DIALECT_OPS_MATHOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/MathOps.h.inc"

#endif // SPARSEGRAD_DIALECT_OPS_MATHOPS_H
