//===- Activity.h - Which values need gradients -----------------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_AUTODIFF_ACTIVITY_H
#define SPARSEGRAD_DIALECT_AUTODIFF_ACTIVITY_H

#include "SparseGrad/Dialect/ReverseSweep.h"

namespace sgrad {

/// What `op`'s regions use from outside. Upstream's helper sees only enclosing
/// regions, but a backward pass under construction also uses a forward loop's
/// values, and may be in a block that has no region yet.
Values getCaptures(mlir::Operation *op);

ActiveSet findActiveValues(llvm::ArrayRef<mlir::Operation *> ops,
                           mlir::ValueRange inputs, mlir::ValueRange outputs);

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_AUTODIFF_ACTIVITY_H
