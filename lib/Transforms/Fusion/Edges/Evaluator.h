//===- Evaluator.h - An element of a recomputed tensor ----------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FUSION_EDGES_EVALUATOR_H
#define SPARSEGRAD_TRANSFORMS_FUSION_EDGES_EVALUATOR_H

#include "Analysis/EdgeValues.h"

#include <map>

namespace sgrad {

/// Inside one kernel's body, builds the elements of tensors from their
/// definitions, down to the tensors that are stored.
class Evaluator {
public:
  /// Gives an element of a stored tensor.
  using Reader = std::function<Expr(mlir::Value tensor, Exprs indices)>;

  /// `body` inserts into the kernel, and `outside` before it.
  Evaluator(Emitter &body, Emitter &outside, const EdgeValues &values,
            const EqualSizes &sizes, Reader read)
      : b(body), outside(outside), values(values), sizes(sizes),
        read(std::move(read)) {}

  Expr evaluate(mlir::Value tensor, Exprs indices);

  /// How many of the user's ops have been evaluated.
  size_t getNumOps() const { return origins.size(); }

private:
  Expr build(mlir::Operation *op, Exprs indices);
  Sizes reshape(Exprs indices, Exprs from, Exprs to) const;

  Emitter &b, &outside;
  const EdgeValues &values;
  const EqualSizes &sizes;
  Reader read;
  std::map<llvm::SmallVector<std::pair<void *, int64_t>>, Expr> known;
  llvm::DenseSet<mlir::Location> origins;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FUSION_EDGES_EVALUATOR_H
