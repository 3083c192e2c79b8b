//===- Origin.h - Which op of the user's an op came from --------*- C++ -*-===//
//
// Passes replace the user's ops by others, but a message must name the op that
// is in the source. So the location of a replacement records that name.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_DIALECT_ORIGIN_H
#define SPARSEGRAD_DIALECT_ORIGIN_H

#include "mlir/IR/Operation.h"

namespace sgrad {

/// How a message about `op` begins, such as "'sgrad.matmul' op".
std::string describeOrigin(mlir::Operation *op);

/// The location for ops that replace `op`.
mlir::Location getOrigin(mlir::Operation *op);
/// The location for ops that compute the gradients of `op`'s operands.
mlir::Location getGradientOrigin(mlir::Operation *op);
/// `loc`, for ops whose messages begin with `description`.
mlir::Location withOrigin(mlir::Location loc, const llvm::Twine &description);

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_ORIGIN_H
