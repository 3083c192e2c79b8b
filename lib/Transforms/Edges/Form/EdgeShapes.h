//===- EdgeShapes.h - Shapes in which edge tensors fuse ---------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_EDGES_FORM_EDGESHAPES_H
#define SPARSEGRAD_TRANSFORMS_EDGES_FORM_EDGESHAPES_H

#include "Analysis/EqualSizes.h"

namespace sgrad {

/// Rewrites the ops on the edges of `block` so that kernels can evaluate them
/// cheaply: without sums of one term, and with heads as a dimension.
void refineEdgeShapes(mlir::Block &block, EqualSizes sizes);

/// Has each sum of messages over all edges go by way of their sums by node.
/// Those join the pass over each node's edges that computes the messages
/// anyway. Returns whether there was one.
bool sumByNodeFirst(mlir::Block &block, EqualSizes sizes);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EDGES_FORM_EDGESHAPES_H
