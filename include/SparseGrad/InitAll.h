//===- InitAll.h - Registering SparseGrad with MLIR -------------*- C++ -*-===//

#ifndef SPARSEGRAD_INITALL_H
#define SPARSEGRAD_INITALL_H

namespace mlir {
class DialectRegistry;
} // namespace mlir

namespace sgrad {

/// Adds the sgrad dialects, the upstream ones that they run beside, and the
/// interfaces that the pipeline needs of both.
void registerDialects(mlir::DialectRegistry &registry);

/// Makes the passes and the pipelines available by name.
void registerPasses();

} // namespace sgrad

#endif // SPARSEGRAD_INITALL_H
