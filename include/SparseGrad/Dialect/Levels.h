//===- Levels.h - The levels of a sparse encoding ---------------*- C++ -*-===//
//
// Levels decide which elements are entries, and not how a pattern is stored.
// Only the front end and the tools read them; all else goes by `Layout`.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_DIALECT_LEVELS_H
#define SPARSEGRAD_DIALECT_LEVELS_H

#include "mlir/IR/Types.h"

namespace sgrad {

/// `dim`, `dim floordiv divisor` or `dim mod divisor`.
struct Level {
  enum Part { Whole, Quotient, Remainder };

  unsigned dim;
  Part part;
  int64_t divisor;
  bool isDense = false;
};

/// None for a dense type or an unsupported encoding.
llvm::SmallVector<Level> getLevels(mlir::Type type);

/// Whether `type` is a dense tensor with an encoding.
bool hasOnlyDenseLevels(mlir::Type type);

constexpr int64_t kWholeDimension = 0;

/// If `type` stores blocks of entries, as BSR does, their size in each sparse
/// dimension, in storage order. Otherwise it is empty.
llvm::SmallVector<int64_t> getBlockSizes(mlir::Type type);

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_LEVELS_H
