//===- Excerpt.h - Copies of some functions, to work on ---------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_EXCERPT_H
#define SPARSEGRAD_TRANSFORMS_EXCERPT_H

#include "SparseGrad/Dialect/Emitter.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringSet.h"

namespace sgrad {

/// A temporary module within another. A pass can rewrite all of it, and so need
/// not understand or change the rest of a host's module.
class Excerpt {
public:
  explicit Excerpt(mlir::ModuleOp source);
  ~Excerpt() { module.erase(); }
  Excerpt(const Excerpt &) = delete;
  Excerpt &operator=(const Excerpt &) = delete;

  mlir::ModuleOp getModule() const { return module; }

  /// Adds a private function, and private copies of all that its body refers
  /// to. `build` takes its arguments and gives its results.
  mlir::func::FuncOp
  add(mlir::Location loc, const llvm::Twine &name, mlir::TypeRange parameters,
      llvm::function_ref<Values(Emitter &, mlir::ValueRange)> build);

  /// Moves `functions` and all that they refer to into the source module, under
  /// free names. A copy stays behind if its original still has the same type,
  /// unless that is among the `stale`.
  mlir::LogicalResult moveBack(llvm::ArrayRef<mlir::func::FuncOp> functions,
                               llvm::ArrayRef<mlir::func::FuncOp> stale = {});

private:
  mlir::ModuleOp source, module;
  llvm::StringSet<> copied;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EXCERPT_H
