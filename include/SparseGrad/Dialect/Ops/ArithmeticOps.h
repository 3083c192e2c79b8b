//===- ArithmeticOps.h - Binary ops and casts -------------*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_ARITHMETICOPS_H
#define SPARSEGRAD_DIALECT_OPS_ARITHMETICOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/ArithmeticOps.h.inc"

#endif // SPARSEGRAD_DIALECT_OPS_ARITHMETICOPS_H
