//===- ReverseSweep.h - Reverse-mode differentiation ------------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_REVERSESWEEP_H
#define SPARSEGRAD_DIALECT_REVERSESWEEP_H

#include "SparseGrad/Dialect/Emitter.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/DenseSet.h"

namespace sgrad {

/// The values that both depend on an input and influence an output.
using ActiveSet = llvm::DenseSet<mlir::Value>;

/// Carries cotangents backwards through one block. A derivative rule asks it
/// for the cotangents of its op's results, and gives it its operands'
/// gradients.
///
/// The cotangent of a sparse value has exactly that value's pattern. A zero
/// cotangent is absent until a rule asks for it.
///
/// A value that only an untaken branch reads must add nothing to a gradient,
/// although zero times its infinite derivative is NaN. So each cotangent has a
/// run-time condition under which it was *reached*, and an op's rule runs only
/// under the conditions of its results.
class ReverseSweep {
public:
  /// Differentiates what precedes the emitter's insertion point in its block.
  /// Returns the gradient of each input. `outputs` is kept up to date as ops
  /// are replaced, and a null cotangent is zero.
  static mlir::FailureOr<Values> pullBack(Emitter &b, mlir::ValueRange inputs,
                                          Values &outputs,
                                          mlir::ValueRange cotangents);

  /// Inserts into the backward pass, at the location of the op in hand.
  Emitter &getEmitter() const { return b; }

  bool isActive(mlir::Value value) const { return active.contains(value); }
  /// Null if the cotangent is zero.
  mlir::Value lookup(mlir::Value value) const {
    return cotangents.lookup(value).value;
  }
  mlir::Value getCotangent(mlir::Value value);

  /// Adds to `value`'s gradient, if that is wanted. `gradient` is zero unless
  /// `reached` holds.
  void accumulate(mlir::Value value, mlir::Value gradient, Expr reached = true);
  /// Likewise, but builds the gradient only if it is wanted.
  void accumulate(mlir::Value value, llvm::function_ref<mlir::Value()> build) {
    if (value && isActive(value))
      accumulate(value, build());
  }

  //===-- For ops with regions --------------------------------------------===//

  /// Whether any gradient has flowed to `value`.
  Expr isReached(mlir::Value value) const {
    return cotangents.lookup(value).reached;
  }
  /// A condition of the forward pass, for use as `reached` or in `branch`.
  Expr copyCondition(mlir::Value condition);
  /// Builds an `scf.if`, each side of which `fill` fills through a sweep of its
  /// own. What those sweeps give to values from outside is added to this one.
  mlir::LogicalResult
  branch(Expr condition,
         llvm::function_ref<mlir::LogicalResult(ReverseSweep &, bool isThen)>
             fill);
  /// The gradient so far of a dense tensor, or null. A loop or a branch takes
  /// it in and adds to it, so that a piece of gradient costs only its own size.
  mlir::Value getTotal(mlir::Value value) const;
  /// Has the gradients of `value` added to `total`, if it is a dense tensor.
  void startFrom(mlir::Value value, mlir::Value total) {
    starts[value] = total;
  }
  /// As `accumulate`, for a `gradient` that includes `getTotal(value)`.
  void takeTotal(mlir::Value value, mlir::Value gradient, Expr reached);
  /// A sweep without any cotangents yet.
  ReverseSweep nest() const { return {b, active}; }
  /// Applies the rules of `ops`, last to first.
  mlir::LogicalResult run(llvm::ArrayRef<mlir::Operation *> ops);
  /// Computes a block again, without printing, and returns the new ops.
  llvm::SmallVector<mlir::Operation *> recompute(mlir::Block &block,
                                                 mlir::IRMapping &mapping);
  /// The active values that `op`'s regions use from outside.
  Values getActiveCaptures(mlir::Operation *op) const;

private:
  struct Cotangent {
    mlir::Value value;
    Expr reached = false;
  };

  ReverseSweep(Emitter &b, ActiveSet &active) : b(b), active(active) {}

  bool needsRule(mlir::Operation *op) const;
  mlir::LogicalResult applyRule(mlir::Operation *op);
  mlir::LogicalResult runIfReached(llvm::ArrayRef<mlir::Operation *> &ops,
                                   Expr reached);
  void handOver(mlir::Operation *op, ReverseSweep &inner, Expr reached);
  void addTo(mlir::Value earlier, mlir::Value value, mlir::Value gradient,
             Expr reached);
  /// The values that have a cotangent, in a repeatable order.
  Values getReachedValues() const;

  Emitter &b;
  ActiveSet &active;
  llvm::DenseMap<mlir::Value, Cotangent> cotangents;
  Values arrivalOrder;
  /// What the first gradient of a value is added to: its entry here, or else
  /// its total in the sweep around a branch.
  llvm::DenseMap<mlir::Value, mlir::Value> starts;
  const ReverseSweep *outer = nullptr;
};

/// Zeros like a floating-point scalar, tensor or tape.
mlir::Value buildZerosLike(Emitter &b, mlir::Value value);
/// The sum of two gradients of one value.
mlir::Value addGradients(Emitter &b, mlir::Value lhs, mlir::Value rhs);

/// Gives derivative rules to `arith`, `math`, `tensor`, `linalg`, `scf` and
/// `func` ops.
void registerUpstreamDerivatives(mlir::DialectRegistry &registry);

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_REVERSESWEEP_H
