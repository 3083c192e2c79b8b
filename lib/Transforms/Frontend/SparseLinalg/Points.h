//===- Points.h - Sets of a loop nest's iterations --------------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_POINTS_H
#define SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_POINTS_H

#include "SparseGrad/Dialect/SparseParts.h"

namespace sgrad {

/// Loops of a nest, by position.
using LoopList = llvm::SmallVector<unsigned, 4>;

/// A set of values of some loops: a pattern whose level i is `loops[i]`.
struct Points {
  mlir::Value pattern;
  LoopList loops;
  /// A row for each point, or null.
  mlir::Value values = {};

  bool has(unsigned loop) const { return llvm::is_contained(loops, loop); }
  SparseParts getParts() const {
    return {pattern, values, unsigned(loops.size())};
  }
};

/// The loops of `first` that are in `second`, or that are not.
LoopList getCommon(llvm::ArrayRef<unsigned> first,
                   llvm::ArrayRef<unsigned> second);
LoopList getOthers(llvm::ArrayRef<unsigned> first,
                   llvm::ArrayRef<unsigned> second);
/// `first`, and then what it lacks of `second`.
LoopList getUnion(llvm::ArrayRef<unsigned> first,
                  llvm::ArrayRef<unsigned> second);

/// Relational algebra on points. The cost of each operation follows the number
/// of points that it takes and gives.
class PointAlgebra {
public:
  PointAlgebra(Emitter &b, Exprs loopSizes) : b(b), loopSizes(loopSizes) {}

  Sizes getSizes(llvm::ArrayRef<unsigned> loops) const;
  Expr count(const Points &points) const;
  /// i64 [n].
  mlir::Value getCoordinates(const Points &points, unsigned loop) const;
  /// i64 [n]: each point's row-major position within `loops`.
  mlir::Value getPositions(const Points &points,
                           llvm::ArrayRef<unsigned> loops) const;

  /// The iterations at which `map` reaches an entry of `sparse`, with its
  /// value. Its subscripts of sparse dimensions are linear, and one has a loop.
  Points getEntries(mlir::Value sparse, mlir::AffineMap map) const;
  /// The same points and values, with the levels in the order `loops`.
  Points reorder(const Points &points, llvm::ArrayRef<unsigned> loops) const;
  /// The points along `loops` alone, with the sums of their values.
  Points project(const Points &points, llvm::ArrayRef<unsigned> loops) const;
  /// The values of `source` at each of `points`, which has all its loops, or
  /// zeros.
  mlir::Value read(const Points &source, const Points &points) const;

  // These three give no values.

  /// Each pair of points that agree in the loops that both have.
  Points join(const Points &lhs, const Points &rhs) const;
  /// Each point, with every value of those of `loops` that it lacks. Null
  /// `points` are the one point of no loops.
  Points extend(const Points &points, llvm::ArrayRef<unsigned> loops) const;
  /// The two have the same loops, in any order.
  Points unite(const Points &lhs, const Points &rhs) const;

private:
  /// For each pair of a join, its point on either side.
  struct Pairs {
    mlir::Value lhs, rhs;
  };

  Values getCoordinates(const Points &points,
                        llvm::ArrayRef<unsigned> loops) const;
  /// `getEntries`, where the `subscripts` are not just distinct loops.
  Points solve(const SparseParts &parts, mlir::AffineMap subscripts) const;
  /// The leading loops of `rhs` are those that `lhs` has too.
  Pairs match(const Points &lhs, const Points &rhs) const;

  Emitter &b;
  Sizes loopSizes;
};

/// The factor of each of `numLoops` loops in `subscript`, if that is linear.
std::optional<llvm::SmallVector<int64_t>>
getCoefficients(mlir::AffineExpr subscript, unsigned numLoops);

/// The pattern of all elements of a tensor of `sizes`.
mlir::Value buildFullPattern(Emitter &b, Exprs sizes);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_POINTS_H
