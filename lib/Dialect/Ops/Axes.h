//===- Axes.h - The dimensions that a reduction runs over -------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_AXES_H
#define SPARSEGRAD_DIALECT_OPS_AXES_H

#include "SparseGrad/Dialect/Emitter.h"

namespace sgrad {

/// Splits the dimensions of a dense tensor into those kept and those reduced.
class Axes {
public:
  Axes(int64_t rank, std::optional<llvm::ArrayRef<int64_t>> dims,
       bool keep = false)
      : reduced(rank, !dims), keep(keep) {
    for (int64_t dim : dims.value_or(llvm::ArrayRef<int64_t>()))
      reduced[dim < 0 ? dim + rank : dim] = true;
  }
  template <typename Op>
  explicit Axes(Op op)
      : Axes(getRank(op.getX()), op.getDims(), op.getKeepDims()) {}
  static Axes allBut(int64_t rank, int64_t dim) {
    Axes axes(rank, std::nullopt);
    axes.reduced[dim] = false;
    return axes;
  }

  bool isReduced(int64_t dim) const { return reduced[dim]; }
  /// Of the sizes or indices `all`; a kept reduced dimension is `unit`.
  Sizes getKept(Exprs all, int64_t unit) const {
    Sizes kept;
    for (auto [element, isGone] : llvm::zip_equal(all, reduced))
      if (!isGone || keep)
        kept.push_back(isGone ? unit : element);
    return kept;
  }
  Sizes getReduced(Exprs all) const {
    Sizes gone;
    for (auto [element, isGone] : llvm::zip_equal(all, reduced))
      if (isGone)
        gone.push_back(element);
    return gone;
  }

  /// Combines `term`, a formula of all the indices.
  mlir::Value reduce(Emitter &b, Combiner combiner, Exprs sizes,
                     llvm::function_ref<Expr(Exprs)> term) const {
    return b.reduce(combiner, getKept(sizes, 1), getReduced(sizes),
                    [&](Exprs outer, Exprs inner) {
                      Sizes indices;
                      for (bool isGone : reduced) {
                        if (isGone && keep)
                          outer.consume_front();
                        indices.push_back(
                            (isGone ? inner : outer).consume_front());
                      }
                      return term(indices);
                    });
  }
  mlir::Value reduce(Emitter &b, Combiner combiner, mlir::Value x) const {
    return reduce(b, combiner, b.getSizes(x),
                  [&](Exprs i) { return b.at(x, i); });
  }
  /// The element of a reduction's result that `indices` contribute to.
  Expr at(Emitter &b, mlir::Value result, Exprs indices) const {
    return b.at(result, getKept(indices, 0));
  }

private:
  llvm::SmallVector<bool> reduced;
  bool keep;
};

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_OPS_AXES_H
