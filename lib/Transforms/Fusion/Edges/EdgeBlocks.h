//===- EdgeBlocks.h - Matrix products by blocks of edges --------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FUSION_EDGES_EDGEBLOCKS_H
#define SPARSEGRAD_TRANSFORMS_FUSION_EDGES_EDGEBLOCKS_H

#include "Analysis/EqualSizes.h"

namespace sgrad {

/// Puts the matrix products on the edges of `block`, and the work around them,
/// into loops over blocks of edges. Returns those loops.
llvm::DenseSet<mlir::Operation *> buildEdgeBlocks(mlir::Block &block,
                                                  const EqualSizes &sizes);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FUSION_EDGES_EDGEBLOCKS_H
