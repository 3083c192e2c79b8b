//===- EdgeBlocks.h - Matrix products by blocks of edges --------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FUSION_EDGES_EDGEBLOCKS_H
#define SPARSEGRAD_TRANSFORMS_FUSION_EDGES_EDGEBLOCKS_H

#include "Analysis/EqualSizes.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace sgrad {

/// Each loop over blocks of edges, with the number of edges in a block.
using EdgeLoops = llvm::DenseMap<mlir::Operation *, mlir::Value>;

/// Puts the matrix products on the edges of `block`, and the work around them,
/// into loops over blocks of edges.
EdgeLoops buildEdgeBlocks(mlir::Block &block, const EqualSizes &sizes);

/// Replaces the sorts of each block in one of those loops by a sort of the
/// whole list before it, which other loops and later calls can share.
void hoistGroupings(mlir::scf::ForOp loop, mlir::Value length);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FUSION_EDGES_EDGEBLOCKS_H
