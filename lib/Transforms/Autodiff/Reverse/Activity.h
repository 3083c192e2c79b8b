//===- Activity.h - Which values need gradients -----------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_AUTODIFF_REVERSE_ACTIVITY_H
#define SPARSEGRAD_TRANSFORMS_AUTODIFF_REVERSE_ACTIVITY_H

#include "SparseGrad/Dialect/ReverseSweep.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/BitVector.h"

namespace sgrad {

/// What `op`'s regions use from outside. Upstream's helper sees only enclosing
/// regions, but a backward pass under construction also uses a forward loop's
/// values, and may be in a block that has no region yet.
Values getCaptures(mlir::Operation *op);

/// The values that depend on `inputs` and influence `outputs`.
ActiveSet findActiveValues(llvm::ArrayRef<mlir::Operation *> ops,
                           mlir::ValueRange inputs, mlir::ValueRange outputs);

/// Whether `op` is an `arith.select` with one condition for its whole result.
bool isBranchingSelect(mlir::Operation *op);

/// An `scf.for`, or an `scf.while` whose first region only tests the carried
/// values and passes them on as they are.
struct CarryingLoop {
  static std::optional<CarryingLoop> get(mlir::Operation *op);

  mlir::Operation *op;
  mlir::Block *body;
  /// The carried values before the loop, and before and after an iteration.
  mlir::ValueRange inits, arguments, yielded;
};

/// Of the values that `loop` carries, those that a gradient reaches in every
/// iteration whichever branches are taken, given that it reaches the loop's
/// results in `results`.
llvm::BitVector findAlwaysReached(const CarryingLoop &loop,
                                  llvm::BitVector results);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_AUTODIFF_REVERSE_ACTIVITY_H
