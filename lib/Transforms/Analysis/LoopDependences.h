//===- LoopDependences.h - What varies in a linalg body ---------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_ANALYSIS_LOOPDEPENDENCES_H
#define SPARSEGRAD_TRANSFORMS_ANALYSIS_LOOPDEPENDENCES_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace sgrad {

/// For each value in a `linalg` op's body, the loops along which it can change.
class LoopDependences {
public:
  /// A bit for each loop, and `kLoaded`.
  using Mask = uint64_t;
  /// The value depends on the contents of a tensor, not only on indices.
  static constexpr Mask kLoaded = Mask(1) << 63;
  /// A loop beyond the mask's bits shares the last one.
  static Mask getBit(unsigned loop) { return Mask(1) << std::min(loop, 62u); }

  explicit LoopDependences(mlir::linalg::LinalgOp op);

  Mask get(mlir::ValueRange values) const;

private:
  Mask visit(mlir::Operation *op);

  llvm::DenseMap<mlir::Value, Mask> masks;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_ANALYSIS_LOOPDEPENDENCES_H
