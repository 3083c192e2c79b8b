//===- Exponential.h - exp without a call -----------------------*- C++ -*-===//

#ifndef SPARSEGRAD_CONVERSION_EXPONENTIAL_H
#define SPARSEGRAD_CONVERSION_EXPONENTIAL_H

#include "mlir/IR/Operation.h"

namespace sgrad {

/// Writes each f32 `math.exp` under `root` out as arithmetic. A call of libmvec
/// always computes a full vector and spills every register, which makes it most
/// of the cost of a softmax over a few heads, or of a gate in a row's sum.
void expandExponentials(mlir::Operation *root);

} // namespace sgrad

#endif // SPARSEGRAD_CONVERSION_EXPONENTIAL_H
