//===- Bufferize.h - From tensors to memrefs --------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_BUFFERS_BUFFERIZE_H
#define SPARSEGRAD_TRANSFORMS_BUFFERS_BUFFERIZE_H

#include "mlir/IR/DialectRegistry.h"

namespace sgrad {

/// Tells One-Shot Bufferize how the `sgrad_rt` ops use their buffers.
void registerBufferizationModels(mlir::DialectRegistry &registry);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_BUFFERS_BUFFERIZE_H
