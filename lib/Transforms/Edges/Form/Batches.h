//===- Batches.h - Ops that can share a loop --------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_EDGES_FORM_BATCHES_H
#define SPARSEGRAD_TRANSFORMS_EDGES_FORM_BATCHES_H

#include "mlir/IR/Operation.h"

namespace sgrad {

/// Ops of one block, in order, that may all run at the place of the last.
using Batch = llvm::SmallVector<mlir::Operation *, 2>;

/// Divides the ops that `isMember` accepts into batches, each under its last
/// op. `isMember` sees every op, in order. What uses an op of a batch is moved
/// behind the whole batch.
llvm::DenseMap<mlir::Operation *, Batch>
formBatches(mlir::Block &block,
            llvm::function_ref<bool(mlir::Operation *)> isMember,
            llvm::function_ref<bool(const Batch &, mlir::Operation *)> canJoin);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EDGES_FORM_BATCHES_H
