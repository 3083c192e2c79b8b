//===- GenerateLoops.h - Each target's kernels ------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_CODEGEN_GENERATELOOPS_H
#define SPARSEGRAD_TRANSFORMS_CODEGEN_GENERATELOOPS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace sgrad {

/// The `linalg` ops under `root` that remain to be replaced. Fills come only
/// `withFills`, and so last, since the op after one may take it over.
llvm::SmallVector<mlir::linalg::LinalgOp> collectNests(mlir::Operation *root,
                                                       bool withFills);

/// These replace the `linalg` ops under `root` by kernels. With `fuses`, a
/// reduction may share its kernel with its neighbours.
void generateCpuLoops(mlir::Operation *root, bool fuses);
void generateGpuLoops(mlir::Operation *root, bool fuses);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CODEGEN_GENERATELOOPS_H
