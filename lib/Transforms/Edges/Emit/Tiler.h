//===- Tiler.h - An edge program on a run of edges --------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_EDGES_EMIT_TILER_H
#define SPARSEGRAD_TRANSFORMS_EDGES_EMIT_TILER_H

#include "SparseGrad/Dialect/Rt/EdgeOps.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"

namespace sgrad {

/// Builds the region of an edge program for `count` edges from `begin` on.
class Tiler {
public:
  Tiler(Emitter &b, rt::EdgesOp op, Expr begin, Expr count);
  virtual ~Tiler() = default;

  /// For each result, its rows or else its value over these edges alone.
  Values build();

protected:
  /// The rows of an input that has one for each edge, or none.
  virtual mlir::Value load(mlir::Value tensor, bool isOptional) = 0;
  /// `operands` are those of `product` for these edges.
  virtual mlir::Value multiply(rt::GemmOp product, mlir::Type type,
                               mlir::ValueRange operands);

  Emitter &b;
  rt::EdgesOp op;
  Expr begin, count;

private:
  mlir::Value getRows(mlir::Value tensor);
  mlir::Value getShared(mlir::Value value);
  mlir::Value gather(const rt::EdgesInput &input);
  Values tile(mlir::Operation *inner);
  Values tileBranch(mlir::Operation *branch);

  llvm::SmallVector<rt::EdgesInput> inputs;
  llvm::DenseMap<mlir::Value, mlir::Value> rows;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EDGES_EMIT_TILER_H
