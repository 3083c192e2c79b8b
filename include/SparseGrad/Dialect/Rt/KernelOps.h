//===- KernelOps.h - The hand-tuned kernels ---------------------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_RT_KERNELOPS_H
#define SPARSEGRAD_DIALECT_RT_KERNELOPS_H

#include "SparseGrad/Dialect/Rt/Signature.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Rt/KernelOps.h.inc"

#endif // SPARSEGRAD_DIALECT_RT_KERNELOPS_H
