//===- NestBuilder.h - Builds one result of a sparse linalg op --*- C++ -*-===//
//
// The loops that index a sparse dimension run over *points*: the entries of the
// one sparse operand, or a join or a union of several. The other loops stay
// dense. Each operand is gathered into a row for each point, the body makes a
// term of those rows, and the terms are scattered into the result. That is an
// edge program, so `fuse-edges` stores none of the rows.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_NESTBUILDER_H
#define SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_NESTBUILDER_H

#include "Points.h"
#include "SparseNest.h"

namespace sgrad {

/// The loops that are whole subscripts of `map`, in its order.
LoopList getLoops(mlir::AffineMap map);

class NestBuilder {
public:
  NestBuilder(Emitter &b, const SparseNest &nest);

  mlir::Value build(mlir::RankedTensorType type);

private:
  /// An operand as the body reads it. `tensor` has the dimensions of
  /// `subscripts`, after a row for each point if `hasRows`.
  struct Source {
    mlir::Value tensor;
    mlir::AffineMap subscripts = {};
    bool hasRows = false;
  };

  mlir::AffineMap getMap(mlir::OpOperand *operand) {
    return op.getMatchingIndexingMap(operand);
  }
  bool isSum() const {
    return !nest.accumulation || nest.accumulation->combiner == Combiner::Sum;
  }
  LoopList getKept() const { return getCommon(resultLoops, points.loops); }

  // NestTerms.cpp
  void findPoints();
  Source gather(mlir::OpOperand *operand);
  mlir::Value evaluateAtPoints(mlir::Value term, bool reducesPoints);
  mlir::Value buildTerms(bool reducesPoints = false) {
    return evaluateAtPoints(nest.getTerm(), reducesPoints);
  }

  // NestFolds.cpp
  LoopList getFoldOrder() const {
    return getUnion(resultLoops,
                    llvm::to_vector(llvm::seq<unsigned>(points.loops.size())));
  }
  mlir::Value foldTerms(mlir::Value groups, Expr numGroups);
  mlir::Value foldIntoDense();
  void foldPoints();

  // NestKernels.cpp
  bool isFactor(mlir::OpOperand *operand);
  std::optional<llvm::SmallVector<mlir::OpOperand *>>
  findFactors(llvm::ArrayRef<unsigned> loops);
  std::optional<unsigned> findMissingLoop(mlir::OpOperand *factor,
                                          llvm::ArrayRef<unsigned> width);
  bool arrangeMatrix(unsigned row, unsigned column);
  mlir::Value arrangeRows(mlir::OpOperand *factor, unsigned skipped,
                          llvm::ArrayRef<unsigned> width);
  void replaceFactors(llvm::ArrayRef<mlir::OpOperand *> factors,
                      mlir::Value product);
  mlir::Value trySpmm();
  bool trySddmm();
  bool trySpgemm();

  // NestResults.cpp
  mlir::Value place(mlir::Value tensor, llvm::ArrayRef<unsigned> loops);
  mlir::Value buildDense();
  mlir::Value buildSparse(mlir::RankedTensorType type);
  mlir::Value mergeWithInit(mlir::Value result);

  Emitter &b;
  const SparseNest &nest;
  mlir::linalg::LinalgOp op;
  PointAlgebra algebra;
  /// The operands whose elements the body reads.
  llvm::SmallVector<mlir::OpOperand *> operands;
  llvm::DenseMap<mlir::OpOperand *, Points> entries;
  /// The operands that a kernel has dealt with.
  llvm::DenseMap<mlir::OpOperand *, Source> replaced;
  Points points;
  /// The result's loops, and the dense loops that are among them or not.
  LoopList resultLoops, denseKept, denseReduced;
};

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_FRONTEND_SPARSELINALG_NESTBUILDER_H
