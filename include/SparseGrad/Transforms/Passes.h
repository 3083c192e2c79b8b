//===- Passes.h - The passes and their pipelines ----------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_PASSES_H
#define SPARSEGRAD_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassOptions.h"

namespace sgrad {

#define GEN_PASS_DECL
#include "SparseGrad/Transforms/Passes.h.inc"

struct PipelineOptions {
  bool cuda = false;
  bool optimize = true;
  bool checkFinite = false;
};

/// From a user's module to one whose gradients are explicit ops.
void buildFrontPipeline(mlir::OpPassManager &passes,
                        const PipelineOptions &options);

/// From a user's module to the LLVM dialect.
void buildPipeline(mlir::OpPassManager &passes, const PipelineOptions &options);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_PASSES_H
