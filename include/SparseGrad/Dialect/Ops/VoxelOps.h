//===- VoxelOps.h - Sparse 3-D convolution ----------------*- tablegen -*- C++
//-*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_VOXELOPS_H
#define SPARSEGRAD_DIALECT_OPS_VOXELOPS_H

#include "SparseGrad/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/VoxelOps.h.inc"

#endif // SPARSEGRAD_DIALECT_OPS_VOXELOPS_H
