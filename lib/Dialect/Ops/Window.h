//===- Window.h - Sliding windows, for pooling and convolution --*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_WINDOW_H
#define SPARSEGRAD_DIALECT_OPS_WINDOW_H

#include "SparseGrad/Dialect/ShapeRule.h"

namespace sgrad {

/// An op's window attributes with their defaults filled in. A list of one
/// element applies to every spatial dimension.
struct Window {
  enum class DefaultStride { One, Size };

  Window(mlir::Operation *op, unsigned rank,
         DefaultStride defaultStride = DefaultStride::One);

  /// The attribute `name`, of `rank` elements.
  llvm::SmallVector<int64_t> getList(llvm::StringRef name,
                                     int64_t fallback) const;

  /// Checks the lengths and the ranges of the op's lists, of which `mayCut` may
  /// hold negative numbers.
  bool check(ShapeRule &rule, llvm::StringRef mayCut = "") const;

  /// How many positions of a dimension a window of `size` spans.
  Expr getSpan(unsigned dim, Expr size) const {
    return dilation[dim] * (size - 1) + 1;
  }
  /// How many windows of `sizes` fit along each of `extents`; at least one
  /// must.
  Sizes count(ShapeRule &rule, Exprs extents, Exprs sizes) const;
  /// The position that `tap` of window `index` reads.
  Expr getPosition(unsigned dim, Expr index, Expr tap) const {
    return index * stride[dim] + tap * dilation[dim] - padding[dim];
  }

  auto getTuple() const { return std::tie(size, stride, padding, dilation); }

  mlir::Operation *op;
  unsigned rank;
  llvm::SmallVector<int64_t> size, stride, padding, dilation;
  bool ceilMode;
};

inline Sizes toSizes(llvm::ArrayRef<int64_t> list) {
  return {list.begin(), list.end()};
}

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_OPS_WINDOW_H
