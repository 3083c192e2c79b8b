//===- Neighbours.h - Loop nests that a kernel can absorb -------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_TRANSFORMS_FUSION_NEIGHBOURS_H
#define SPARSEGRAD_LIB_TRANSFORMS_FUSION_NEIGHBOURS_H

#include "PassSupport.h"

namespace sgrad {

/// The operand of an op that swaps the last two dimensions, or null.
mlir::Value matchTranspose(mlir::Operation *op);

/// An elementwise op that is the only reader of a kernel's result.
class Epilogue {
public:
  static std::optional<Epilogue> of(mlir::Value result);

  /// The constant by which it multiplies, if that is all it does.
  std::optional<double> getScale();
  /// Likewise the tensor that it adds: a row, or one of the result's shape.
  mlir::Value getAddend();
  /// Likewise the negative slope of its ReLU, which is 0 for a plain one.
  std::optional<double> getReluSlope();

  /// Lets `kernel`, which now does this op's work, take its place.
  void replaceBy(mlir::Operation *kernel);

private:
  Epilogue(mlir::linalg::GenericOp op, mlir::Value x) : op(op), x(x) {}

  mlir::OpOperand *getOperand(mlir::Value scalar);
  std::optional<double> getConstant(mlir::Value scalar);
  template <typename Op>
  mlir::Value getOther(mlir::Value value);
  std::optional<double> getFactor(mlir::Value value);

  mlir::linalg::GenericOp op;
  /// The kernel's element, in the op's body.
  mlir::Value x;
};

} // namespace sgrad

#endif // SPARSEGRAD_LIB_TRANSFORMS_FUSION_NEIGHBOURS_H
