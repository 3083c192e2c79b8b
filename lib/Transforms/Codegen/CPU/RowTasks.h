//===- RowTasks.h - Tasks of a CPU ------------------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_CODEGEN_CPU_ROWTASKS_H
#define SPARSEGRAD_TRANSFORMS_CODEGEN_CPU_ROWTASKS_H

#include "Codegen/TaskBuilder.h"

namespace sgrad {

/// A task is a row, whose loop LLVM vectorises.
class RowTasks : public TaskBuilder {
public:
  using TaskBuilder::TaskBuilder;

  void forEach(Exprs sizes, Expr cost,
               llvm::function_ref<void(Exprs)> body) override;
  void reduce(const ReductionNest &nest) override;

  /// As `forEach` over rows and columns. Short rows run as one loop, which
  /// fills its vectors. There, `body` also gets its point as an earlier row and
  /// a column that runs on from that one.
  void forEachInRows(Expr rows, Expr columns, Expr cost,
                     llvm::function_ref<void(Exprs point, Exprs flat)> body);

  /// Has LLVM vectorise the loops of static length that follow, and not unroll
  /// them first.
  void keepShortLoops() { keepsShortLoops = true; }

  /// Has each task that follows start with `build`, given its first index.
  void setPrologue(std::function<void(Expr)> build) {
    prologue = std::move(build);
  }

private:
  void tune(mlir::scf::ForOp loop, const Range &range) override;

  static llvm::SmallVector<Range> getChunk(Exprs sizes, Expr chunk,
                                           Expr chunks);
  mlir::Value accumulate(const ReductionNest &nest, Exprs parallel,
                         llvm::ArrayRef<Range> ranges);
  void accumulateRows(const ReductionNest &nest, Expr chunks,
                      const FlatBuffer &partials);
  /// With one task for each output.
  void reduceWhole(const ReductionNest &nest);

  bool keepsShortLoops = false;
  std::function<void(Expr)> prologue;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CODEGEN_CPU_ROWTASKS_H
