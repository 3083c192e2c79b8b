//===- EdgesBuilder.h - Copies ops into an edge program ---------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_EDGES_FORM_EDGESBUILDER_H
#define SPARSEGRAD_TRANSFORMS_EDGES_FORM_EDGESBUILDER_H

#include "Analysis/EqualSizes.h"

#include "SparseGrad/Dialect/RowForm.h"
#include "SparseGrad/Dialect/Rt/EdgeOps.h"

namespace sgrad {

/// `getRowForm`, if what that trusts is known to hold.
std::optional<RowForm> findRowForm(mlir::Operation *op,
                                   const EqualSizes &sizes);

/// Builds one `sgrad_rt.edges` from its results backwards. The ops that it
/// copies stay where they are.
class EdgesBuilder {
public:
  /// Whether the region computes a tensor, and does not take it as an input.
  using Filter = std::function<bool(mlir::Value)>;

  /// The op will follow `last`, and be named after `origin`.
  EdgesBuilder(mlir::Operation *last, mlir::Operation *origin,
               const EqualSizes &sizes, Filter isComputed);

  /// Takes `tensors` as optional inputs, in a branch whose other side computes
  /// them as `fallback` says. Its condition is left to the caller.
  void addOptional(llvm::ArrayRef<mlir::Value> tensors, const Filter &fallback);
  /// Makes the results of `op`, which works row by row, results of the program.
  /// Of several results, it leaves out any that `isWanted` refuses.
  void addResults(mlir::Operation *op, const Filter &isWanted = nullptr);
  /// Replaces those results for the users that `shouldReplace` accepts.
  rt::EdgesOp finish(llvm::function_ref<bool(mlir::Operation *)> shouldReplace);

  /// Whether `op` works row by row, on all that is computed for it too.
  bool canCopy(mlir::Operation *op) const;

private:
  mlir::Value getRows(mlir::Value tensor);
  mlir::Value addInput(mlir::Value tensor, rt::Side side, mlir::Type type);
  mlir::Value addGather(mlir::Operation *op);
  mlir::Value evaluate(mlir::Value tensor);
  mlir::Operation *copy(mlir::Operation *op);
  mlir::Value copyBlank(mlir::Value tensor);

  Emitter outside, b;
  const EqualSizes &sizes;
  Filter isComputed;
  std::unique_ptr<mlir::Block> body = std::make_unique<mlir::Block>();
  mlir::Value count;
  llvm::DenseMap<mlir::Value, mlir::Value> rows;
  llvm::SmallVector<rt::EdgesInput> inputs;
  llvm::SmallVector<rt::EdgesResult> results;
  Values originals, yielded;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EDGES_FORM_EDGESBUILDER_H
