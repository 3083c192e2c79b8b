//===- NestEmitter.h - The loads, body and stores of a nest -----*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_CODEGEN_NESTEMITTER_H
#define SPARSEGRAD_TRANSFORMS_CODEGEN_NESTEMITTER_H

#include "Schedule.h"
#include "TaskBuilder.h"

#include "SparseGrad/Transforms/Target.h"

#include "llvm/ADT/MapVector.h"

namespace sgrad {

/// Builds what a nest's tasks do, under the schedules that all targets have.
class NestEmitter {
public:
  using Buffers = llvm::MapVector<mlir::Value, FlatBuffer>;

  /// Marks an `scf.if` whose condition is known before the kernel, and fails
  /// only if a tensor is empty or huge.
  static constexpr llvm::StringLiteral kLikelyAttr = "sgrad_rt.likely";

  /// Rewrites the op's body in terms of flat buffers. Nests in one kernel share
  /// `buffers`, as its parameters must not alias.
  NestEmitter(Emitter &b, const LoopNest &nest, const Target &target,
              TaskBuilder &tasks, Buffers &buffers);

  /// Has the task that stores an output run that point of `next` too.
  void addEpilogue(mlir::linalg::LinalgOp next);
  void emit(const Schedule &schedule);

protected:
  void takeOverFills();
  mlir::Value loadOutput(unsigned index, Exprs outer, Exprs inner = {});
  void storeOutput(unsigned index, Exprs outer, Exprs inner, mlir::Value value);
  void emitPoint(Exprs outer);

  Emitter &b;
  LoopNest nest;
  mlir::linalg::LinalgOp op;
  /// If set: the current point as one whose last index runs on through later
  /// rows, for the operands whose rows adjoin.
  Exprs flatPoint;

private:
  const FlatBuffer &flatten(mlir::Value memref);
  void flattenAccesses();
  Sizes getSubscripts(mlir::OpOperand *operand, Exprs outer, Exprs inner = {});
  Values step(Exprs outer, Exprs inner, mlir::ValueRange state,
              mlir::IRMapping &mapping);
  void runEpilogues(Exprs outer);
  void emitRegrouped(const Schedule &schedule);

  const Target &target;
  TaskBuilder &tasks;
  Buffers &buffers;
  llvm::SmallVector<std::unique_ptr<NestEmitter>> epilogues;
  /// For each output, the scalar that it was to be filled with, or null.
  Values initial;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CODEGEN_NESTEMITTER_H
