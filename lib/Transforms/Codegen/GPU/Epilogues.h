//===- Epilogues.h - Elementwise ops at a reduction's end -------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_CODEGEN_GPU_EPILOGUES_H
#define SPARSEGRAD_TRANSFORMS_CODEGEN_GPU_EPILOGUES_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace sgrad {

/// If the first of `ops`, on buffers, is a reduction: how many of those after
/// it can run, point by point, in the thread that stores that point's total. A
/// mean's division or a softmax's logarithm then needs no launch.
size_t countEpilogues(llvm::ArrayRef<mlir::linalg::LinalgOp> ops);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CODEGEN_GPU_EPILOGUES_H
