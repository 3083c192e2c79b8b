//===- EdgeBlocks.h - Matrix products by blocks of edges --------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FUSION_EDGES_EDGEBLOCKS_H
#define SPARSEGRAD_TRANSFORMS_FUSION_EDGES_EDGEBLOCKS_H

#include "Analysis/EqualSizes.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace sgrad {

/// Puts the matrix products on the edges of `block`, and the work around them,
/// into loops over blocks of edges. Returns those loops.
llvm::DenseSet<mlir::Operation *> buildEdgeBlocks(mlir::Block &block,
                                                  const EqualSizes &sizes);

/// Replaces the sorts of each block in one of those loops by a sort of the
/// whole list before it, which other loops and later calls can share.
void hoistGroupings(mlir::scf::ForOp loop);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FUSION_EDGES_EDGEBLOCKS_H
