//===- KernelOps.h - The hand-tuned kernels ---------------*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_RUNTIME_KERNELOPS_H
#define SPARSEGRAD_DIALECT_RUNTIME_KERNELOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Runtime/KernelOps.h.inc"

#endif // SPARSEGRAD_DIALECT_RUNTIME_KERNELOPS_H
