//===- TaskBuilder.h - How loop nests become tasks --------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_CODEGEN_TASKBUILDER_H
#define SPARSEGRAD_TRANSFORMS_CODEGEN_TASKBUILDER_H

#include "FlatBuffer.h"

#include "mlir/Dialect/LLVMIR/LLVMAttrs.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace sgrad {

/// A reduction that may be regrouped.
struct ReductionNest {
  Sizes parallel, reduced;
  /// Whether the terms lie next to each other along the last parallel loop,
  /// as those of a column sum do.
  bool isAcrossRows = false;
  /// Scalar operations in one term.
  int64_t cost = 1;
  mlir::Value neutral;
  std::function<mlir::Value(mlir::Value, mlir::Value)> combine;
  std::function<mlir::Value(Exprs parallel, Exprs reduced)> getTerm;
  std::function<void(Exprs parallel, mlir::Value total)> finish;
};

/// Builds `sgrad_rt.parallel` ops. Each target says what a task is, and how
/// tasks share a reduction.
class TaskBuilder {
public:
  explicit TaskBuilder(Emitter &b) : b(b) {}
  virtual ~TaskBuilder() = default;

  /// Calls `body` at each point of `sizes`, where it does about `cost`
  /// operations.
  virtual void forEach(Exprs sizes, Expr cost,
                       llvm::function_ref<void(Exprs)> body) = 0;
  virtual void reduce(const ReductionNest &nest) = 0;

  /// Sequential loops over `sizes` that carry `state`.
  Values fold(Exprs sizes, mlir::ValueRange state,
              llvm::function_ref<Values(Exprs, mlir::ValueRange)> step);

  /// Has LLVM unroll `loop` that often.
  static void unroll(mlir::Operation *loop, int count);

protected:
  struct Range {
    Expr begin, end, step = 1;
  };

  static llvm::SmallVector<Range> getRanges(Exprs sizes);
  static void annotate(mlir::Operation *loop,
                       mlir::LLVM::LoopVectorizeAttr vectorize,
                       mlir::LLVM::LoopUnrollAttr unroll);

  /// Builds a kernel, moves into it, and returns the range of its tasks.
  Range enterKernel(Expr tasks, Expr work);
  Values fold(llvm::ArrayRef<Range> ranges, Sizes indices,
              mlir::ValueRange state,
              llvm::function_ref<Values(Exprs, mlir::ValueRange)> step);
  /// Called with the innermost loop of each `fold`.
  virtual void tune(mlir::scf::ForOp loop, const Range &range) {}

  Emitter &b;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CODEGEN_TASKBUILDER_H
