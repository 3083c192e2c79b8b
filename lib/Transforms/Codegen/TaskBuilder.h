//===- TaskBuilder.h - How loop nests become tasks --------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_CODEGEN_TASKBUILDER_H
#define SPARSEGRAD_TRANSFORMS_CODEGEN_TASKBUILDER_H

#include "SparseGrad/Dialect/Emitter.h"
#include "SparseGrad/Transforms/Target.h"

namespace sgrad {

/// Unlike `product`, for sizes of tensors that exist.
Expr countPoints(Exprs sizes);

void requestUnrolling(mlir::Operation *loop, int factor);

/// A memref as one row, with the offset and the strides that index it. Kernels
/// then need only its base and those of its sizes that are not constants.
struct FlatBuffer {
  FlatBuffer() = default;
  FlatBuffer(Emitter &b, mlir::Value memref);

  /// The storage of `memref`, from its base on.
  static mlir::Value flatten(Emitter &b, mlir::Value memref);

  mlir::Value load(Emitter &b, Exprs indices) const;
  void store(Emitter &b, Exprs indices, mlir::Value value) const;

  mlir::Value row;
  Expr offset = 0;
  Sizes strides;

private:
  mlir::Value getPosition(Emitter &b, Exprs indices) const;
};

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

/// Builds `sgrad_rt.parallel` ops. On the CPU a task is a row, whose loop LLVM
/// vectorises. On a GPU it is one element, so neighbouring threads touch
/// neighbouring addresses and need no barrier.
class TaskBuilder {
public:
  TaskBuilder(Emitter &b, const Target &target) : b(b), target(target) {}

  /// Calls `body` at each point of `sizes`, where it does about `cost`
  /// operations.
  void forEach(Exprs sizes, Expr cost, llvm::function_ref<void(Exprs)> body);

  /// As `forEach` over rows and columns. Rows shorter than `shortRow` run as
  /// one loop, which fills its vectors. There, `body` also gets its point as an
  /// earlier row and a column that runs on from that one.
  void forEachInRows(Expr rows, Expr columns, int64_t shortRow, Expr cost,
                     llvm::function_ref<void(Exprs point, Exprs flat)> body);

  /// Sequential loops over `sizes` that carry `state`.
  Values fold(Exprs sizes, mlir::ValueRange state,
              llvm::function_ref<Values(Exprs, mlir::ValueRange)> step);

  /// Has LLVM vectorise the loops of static length that follow, and not unroll
  /// them first. Unrolled, a function call or a branch in them stays scalar.
  void keepShortLoops() { keepsShortLoops = !target.isSimt; }

  /// Has each task that follows start with `build`, given its first index.
  void setPrologue(std::function<void(Expr)> build) {
    prologue = std::move(build);
  }

  void reduce(const ReductionNest &nest);

private:
  struct Range {
    Expr begin, end, step = 1;
  };

  /// Builds a kernel, moves into it, and returns the range of its tasks.
  Range enterKernel(Expr tasks, Expr work);
  Values fold(llvm::ArrayRef<Range> ranges, Sizes indices,
              mlir::ValueRange state,
              llvm::function_ref<Values(Exprs, mlir::ValueRange)> step);
  llvm::SmallVector<Range> getChunk(Exprs sizes, Expr chunk, Expr chunks) const;
  mlir::Value accumulate(const ReductionNest &nest, Exprs parallel,
                         llvm::ArrayRef<Range> ranges);
  Expr countChunks(const ReductionNest &nest) const;
  void accumulateRows(const ReductionNest &nest, Expr chunks,
                      const FlatBuffer &partials);
  /// With one task for each output.
  void reduceWhole(const ReductionNest &nest);
  void reduceInWarps(const ReductionNest &nest);
  mlir::Value reduceInGroup(const ReductionNest &nest, Expr lanes, Expr first,
                            Expr step, Expr count,
                            llvm::function_ref<mlir::Value(Expr)> getTerm);

  Emitter &b;
  const Target &target;
  bool keepsShortLoops = false;
  std::function<void(Expr)> prologue;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CODEGEN_TASKBUILDER_H
