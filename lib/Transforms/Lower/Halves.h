//===- Halves.h - f16 and bf16 as storage types -----------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_LOWER_HALVES_H
#define SPARSEGRAD_TRANSFORMS_LOWER_HALVES_H

#include "mlir/IR/Operation.h"

namespace sgrad {

/// `type`, with f32 in place of a half type.
mlir::Type getWideType(mlir::Type type);

/// Makes the ops under `root` that `filter` accepts compute in f32.
void widenHalves(mlir::Operation *root,
                 llvm::function_ref<bool(mlir::Operation *)> filter = nullptr);

/// The half tensor of which `value` is a copy in f32, made by a loop nest; or
/// null.
mlir::Value matchWidened(mlir::Value value);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_LOWER_HALVES_H
