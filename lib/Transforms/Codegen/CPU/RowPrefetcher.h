//===- RowPrefetcher.h - Fetches gathered rows early ------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_CODEGEN_CPU_ROWPREFETCHER_H
#define SPARSEGRAD_TRANSFORMS_CODEGEN_CPU_ROWPREFETCHER_H

#include "Codegen/FlatBuffer.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace sgrad {

/// If `access` reads a row `table[list[i]]`, the read of `list`.
rt::ReadOp findRowPick(mlir::Operation *access);

/// Prefetches the rows `table[list[i]]` that a later iteration i will read. The
/// processor cannot foresee them, least of all past the end of a short loop.
class RowPrefetcher {
public:
  /// Finds the reads in `op`, where `isCounter` accepts i.
  RowPrefetcher(Emitter &b, mlir::linalg::LinalgOp op,
                llvm::function_ref<bool(mlir::Value)> isCounter);

  /// Builds the prefetches of the iteration `counter`.
  void build(Emitter &b, Expr counter) const;

private:
  struct Gather {
    FlatBuffer list, table;
    Expr listLength, rowLength;
    /// Whether the table is too large to stay in a core's own cache.
    Expr isFar;
  };
  std::vector<Gather> gathers;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CODEGEN_CPU_ROWPREFETCHER_H
