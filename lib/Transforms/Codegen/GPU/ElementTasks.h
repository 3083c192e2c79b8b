//===- ElementTasks.h - Tasks of a GPU --------------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_CODEGEN_GPU_ELEMENTTASKS_H
#define SPARSEGRAD_TRANSFORMS_CODEGEN_GPU_ELEMENTTASKS_H

#include "Codegen/TaskBuilder.h"

namespace sgrad {

/// A task is a thread, and takes a pack of up to `maxPack` neighbouring
/// elements. Neighbouring threads touch neighbouring addresses.
class ElementTasks : public TaskBuilder {
public:
  ElementTasks(Emitter &b, int64_t maxPack)
      : TaskBuilder(b), maxPack(maxPack) {}

  void forEach(Exprs sizes, Expr cost,
               llvm::function_ref<void(Exprs)> body) override;
  void reduce(const ReductionNest &nest) override;

  /// Builds a kernel that has a thread for each point of `sizes`.
  void forEachThread(Exprs sizes, Expr cost,
                     llvm::function_ref<void(Exprs)> body);
  /// How many lanes should share a row of `length` elements.
  Expr countLanes(Expr length) const;

protected:
  struct Pack {
    int64_t length;
    /// `length`, or 1 if that turns out not to divide the loop.
    Expr step;
  };
  /// A thread's share of some items: every `stride`th, from `first` on.
  struct Share {
    Expr first, stride;
  };

  /// The longest pack that divides each of `lengths`.
  Pack choosePack(Exprs lengths) const;
  /// Calls `body` at the first `count` points of the pack that starts `at`.
  void forEachInPack(Exprs at, Pack pack, Expr count,
                     llvm::function_ref<void(Exprs)> body);
  /// A loop over a share of `count` items.
  Values foldShare(Share share, Expr count, mlir::ValueRange state,
                   llvm::function_ref<Values(Expr, mlir::ValueRange)> step);
  /// Gives each of a group's `lanes` the total of their shares of the terms.
  mlir::Value reduceInGroup(const ReductionNest &nest, Exprs output, Expr lanes,
                            Share share);

private:
  /// As `forEach`, with a group of `lanes` threads for each pack.
  void forEachInLanes(Exprs sizes, Expr lanes, Expr cost,
                      llvm::function_ref<void(Exprs, Expr lane)> body);
  mlir::Value addUpLanes(const ReductionNest &nest, mlir::Value total,
                         Expr lanes);

  int64_t maxPack;
};

/// Builds what `build` does under `condition`.
void buildIf(Emitter &b, Expr condition, llvm::function_ref<void()> build);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CODEGEN_GPU_ELEMENTTASKS_H
