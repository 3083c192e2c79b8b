//===- ForwardSweep.h - Forward-mode differentiation ------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_AUTODIFF_FORWARDSWEEP_H
#define SPARSEGRAD_TRANSFORMS_AUTODIFF_FORWARDSWEEP_H

#include "SparseGrad/Dialect/Emitter.h"

namespace sgrad {

/// Writes out the calls under an op, so that they can be differentiated.
using InlineCalls = llvm::function_ref<mlir::LogicalResult(mlir::Operation *)>;

/// Differentiates the ops from the insertion point up to `terminator`, along
/// the `tangents` of `inputs`. `terminator` gains an operand for the tangent of
/// each floating-point one.
mlir::LogicalResult pushForward(Emitter &b, mlir::ValueRange inputs,
                                mlir::ValueRange tangents,
                                mlir::Operation *terminator,
                                InlineCalls inlineCalls);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_AUTODIFF_FORWARDSWEEP_H
