//===- Ops.td - Every op family, for the reference ---------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_TD
#define SPARSEGRAD_DIALECT_OPS_TD

// docs/reference/ops.md has a topic for each file, in this order, named by its title.
include "SparseGrad/Dialect/Ops/SparseOps.td"
include "SparseGrad/Dialect/Ops/ProductOps.td"
include "SparseGrad/Dialect/Ops/ArithmeticOps.td"
include "SparseGrad/Dialect/Ops/MathOps.td"
include "SparseGrad/Dialect/Ops/ActivationOps.td"
include "SparseGrad/Dialect/Ops/ReductionOps.td"
include "SparseGrad/Dialect/Ops/ShapeOps.td"
include "SparseGrad/Dialect/Ops/RandomOps.td"
include "SparseGrad/Dialect/Ops/LossOps.td"
include "SparseGrad/Dialect/Ops/ConvOps.td"
include "SparseGrad/Dialect/Ops/PoolingOps.td"
include "SparseGrad/Dialect/Ops/VoxelOps.td"
include "SparseGrad/Dialect/Ops/PointOps.td"
include "SparseGrad/Dialect/Ops/ProgramOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_TD
