//===- Emitters.h - Each target's runs of edges -----------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_EDGES_EMIT_EMITTERS_H
#define SPARSEGRAD_TRANSFORMS_EDGES_EMIT_EMITTERS_H

#include "Outlining.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/EdgeOps.h"

namespace sgrad {

/// The schedule `tiles`, which only the CPU has. It gives the op's results.
Values emitTiles(rt::EdgesOp op, OutlinedFunctions &bodies);

/// The schedule `blocks`. The ops of one MLIR block share `length`, which
/// starts as null. Their products then get the same bits, which the gradient of
/// an extremum compares.
Values emitBlocks(rt::EdgesOp op, mlir::Value &length);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EDGES_EMIT_EMITTERS_H
