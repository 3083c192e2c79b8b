//===- Outlining.h - Regions as functions -----------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_OUTLINING_H
#define SPARSEGRAD_TRANSFORMS_OUTLINING_H

#include "SparseGrad/Dialect/Dialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace sgrad {

/// The private functions that a pass outlines. Equal bodies share one, so the
/// layers of a deep model are compiled once.
class OutlinedFunctions {
public:
  /// Each function gets the unit attribute `marker`.
  OutlinedFunctions(mlir::ModuleOp module, llvm::StringRef stem,
                    llvm::StringRef marker)
      : symbols(module), stem(stem), marker(marker) {}

  struct Call {
    mlir::func::FuncOp function;
    /// What the body used from outside, which follows its own arguments.
    Values captures;
  };
  /// `body` ends in a `return`, and is of no use afterwards.
  Call outline(mlir::Region &body, mlir::Location loc);

private:
  mlir::SymbolTable symbols;
  llvm::StringRef stem, marker;
  llvm::DenseMap<llvm::hash_code, llvm::SmallVector<mlir::func::FuncOp>> known;
  unsigned count = 0;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_OUTLINING_H
