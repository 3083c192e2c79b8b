//===- Updates.h - Updates that cost only what they change ------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FUSION_UPDATES_UPDATES_H
#define SPARSEGRAD_TRANSFORMS_FUSION_UPDATES_UPDATES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace sgrad {

/// Whether `tensor` is, or is an update of, what a loop carries, what a loop or
/// a branch gives, or a donated argument. Nothing else need touch all of it.
bool isLongLived(mlir::Value tensor);

/// Whether one op reads the elements of `tensor`, once.
bool hasOneReader(mlir::Value tensor);

// Each of these returns whether it has changed anything.

/// Rewrites `x + insert_slice(piece, zeros)` and its like as an update of x.
bool updatePieces(mlir::func::FuncOp function);
/// Rewrites `x + scatter(indices, updates)` and its like as an update of x.
bool updateRows(mlir::func::FuncOp function);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FUSION_UPDATES_UPDATES_H
