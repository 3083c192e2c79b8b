//===- BufferAccesses.h - Which buffers a kernel touches --------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_ANALYSIS_BUFFERACCESSES_H
#define SPARSEGRAD_TRANSFORMS_ANALYSIS_BUFFERACCESSES_H

#include "mlir/IR/Operation.h"
#include "llvm/ADT/MapVector.h"

namespace sgrad {

/// Whether `op`, which may be null, gives a view of its first operand.
bool isView(mlir::Operation *op);

/// Whether `op` asks for a buffer's size or address, and reads nothing.
bool isQuery(mlir::Operation *op);

/// The buffer that `memref` is a view of.
mlir::Value getRoot(mlir::Value memref);

mlir::Value skipBufferCasts(mlir::Value memref);

/// The last op before `op` in its block that may do more than allocate, or
/// null.
mlir::Operation *getPreviousEffect(mlir::Operation *op);

/// Whether `test` holds for each op that uses `memref` or a view of it.
bool allUsers(mlir::Value memref,
              llvm::function_ref<bool(mlir::Operation *)> test);

/// Whether each result of `op` is a new buffer, from the device's allocator.
bool allocatesResults(mlir::Operation *op);

/// Whether, up to `op`, only views of `root` can refer to its storage.
bool isUnaliased(mlir::Value root, mlir::Operation *op);

/// Roots, and whether each is stored to.
using BufferAccesses = llvm::MapVector<mlir::Value, bool>;
BufferAccesses getAccesses(mlir::Operation *op);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_ANALYSIS_BUFFERACCESSES_H
