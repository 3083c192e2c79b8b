//===- ElementTasks.h - Tasks of a GPU --------------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_CODEGEN_GPU_ELEMENTTASKS_H
#define SPARSEGRAD_TRANSFORMS_CODEGEN_GPU_ELEMENTTASKS_H

#include "Codegen/TaskBuilder.h"

namespace sgrad {

/// A task is one element, so neighbouring threads touch neighbouring addresses
/// and need no barrier.
class ElementTasks : public TaskBuilder {
public:
  using TaskBuilder::TaskBuilder;

  void forEach(Exprs sizes, Expr cost,
               llvm::function_ref<void(Exprs)> body) override;
  void reduce(const ReductionNest &nest) override;

private:
  mlir::Value reduceInGroup(const ReductionNest &nest, Expr lanes, Expr first,
                            Expr step, Expr count,
                            llvm::function_ref<mlir::Value(Expr)> getTerm);
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CODEGEN_GPU_ELEMENTTASKS_H
