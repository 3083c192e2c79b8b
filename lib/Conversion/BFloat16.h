//===- BFloat16.h - bf16 without LLVM's help --------------------*- C++ -*-===//
//
// On most processors LLVM calls a function even to pass a bf16 from one block
// to the next, and an older libgcc lacks that function. So LLVM sees only an
// i16.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_CONVERSION_BFLOAT16_H
#define SPARSEGRAD_CONVERSION_BFLOAT16_H

#include "mlir/IR/Operation.h"

namespace sgrad {

/// Turns the `arith` conversions to and from bf16 into integer arithmetic.
void expandBFloat16(mlir::Operation *root);

/// Replaces bf16 by i16 in the LLVM dialect, where it is now only moved about.
void storeBFloat16AsBits(mlir::Operation *root);

} // namespace sgrad

#endif // SPARSEGRAD_CONVERSION_BFLOAT16_H
