//===- Evaluator.h - An element of a recomputed tensor ----------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_EDGES_EVALUATOR_H
#define SPARSEGRAD_TRANSFORMS_EDGES_EVALUATOR_H

#include "Analysis/EqualSizes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

#include <map>

namespace sgrad {

/// Inside one kernel's body, builds the elements of tensors from their
/// definitions, down to the tensors that are stored.
class Evaluator {
public:
  /// Accepts the results of formulas, reshapes and slices that are not stored.
  using Filter = std::function<bool(mlir::Value)>;
  /// Gives an element of a stored tensor.
  using Reader = std::function<Expr(mlir::Value tensor, Exprs indices)>;

  /// `body` inserts into the kernel, and `outside` before it.
  Evaluator(Emitter &body, Emitter &outside, const EqualSizes &sizes,
            Filter isRecomputed, Reader read = nullptr)
      : b(body), outside(outside), sizes(sizes),
        isRecomputed(std::move(isRecomputed)), read(std::move(read)) {}

  Expr evaluate(mlir::Value tensor, Exprs indices);
  /// Has `op`, the kernel, evaluate `input` for the iteration `indices`.
  void evaluate(mlir::linalg::GenericOp op, mlir::OpOperand *input,
                Exprs indices);

private:
  Expr build(mlir::Operation *op, Exprs indices);
  Sizes reshape(Exprs indices, Exprs from, Exprs to) const;

  Emitter &b, &outside;
  const EqualSizes &sizes;
  Filter isRecomputed;
  Reader read;
  std::map<llvm::SmallVector<std::pair<void *, int64_t>>, Expr> known;
};

/// Moves `b` to the start of `op`'s body, and gives the loops' indices there.
Sizes enterBody(Emitter &b, mlir::linalg::GenericOp op);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EDGES_EVALUATOR_H
