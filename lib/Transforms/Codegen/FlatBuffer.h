//===- FlatBuffer.h - A memref as one row -----------------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_CODEGEN_FLATBUFFER_H
#define SPARSEGRAD_TRANSFORMS_CODEGEN_FLATBUFFER_H

#include "SparseGrad/Dialect/Emitter.h"

namespace sgrad {

/// Unlike `product`, for sizes of tensors that exist.
Expr countPoints(Exprs sizes);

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

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_CODEGEN_FLATBUFFER_H
