//===- NestKernels.cpp - A sparse nest as a tuned product -----------------===//
//
// Where two operands are factors of the term and the loops are those of SpMM,
// SDDMM or SpGEMM, the hand-tuned kernel multiplies them.
//
//===----------------------------------------------------------------------===//

#include "NestBuilder.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace sgrad {

/// Whether the term of a sum is `operand`'s element times something else.
bool NestBuilder::isFactor(OpOperand *operand) {
  Value total = op.getRegionOutputArgs()[nest.index];
  Value value = op.getMatchingBlockArgument(operand);
  if (!nest.accumulation || !isSum() || !hasPlainSubscripts(op, operand))
    return false;
  while (value.hasOneUse()) {
    OpOperand &use = *value.use_begin();
    Operation *user = use.getOwner();
    if (isa<arith::AddFOp, arith::SubFOp, math::FmaOp>(user))
      return user->getResult(0) == nest.getTerm() &&
             llvm::is_contained(user->getOperands(), total);
    if (!isa<arith::MulFOp, arith::NegFOp>(user) &&
        !(isa<arith::DivFOp>(user) && use.getOperandNumber() == 0))
      return false;
    value = user->getResult(0);
  }
  return false;
}

/// The operands that vary along `loops`, if they are factors and nothing else
/// does.
std::optional<SmallVector<OpOperand *>>
NestBuilder::findFactors(ArrayRef<unsigned> loops) {
  for (auto index : op.getBlock()->getOps<linalg::IndexOp>())
    if (llvm::is_contained(loops, index.getDim()))
      return std::nullopt;
  SmallVector<OpOperand *> factors;
  for (OpOperand *operand : operands) {
    if (getOthers(loops, getUnusedLoops(getMap(operand))).empty())
      continue;
    if (!isFactor(operand))
      return std::nullopt;
    factors.push_back(operand);
  }
  return factors;
}

/// If `factor` is dense and has the loops `width` and all the points' loops but
/// one, that one.
std::optional<unsigned> NestBuilder::findMissingLoop(OpOperand *factor,
                                                     ArrayRef<unsigned> width) {
  LoopList missing =
      getOthers(getUnion(points.loops, width), getLoops(getMap(factor)));
  if (isSparse(factor->get()) || missing.size() != 1 || !points.has(missing[0]))
    return std::nullopt;
  return missing[0];
}

/// Makes `row` and `column` the points' last levels. Returns whether they come
/// the other way round, which the kernels take as well.
bool NestBuilder::arrangeMatrix(unsigned row, unsigned column) {
  LoopList matrix = getCommon(points.loops, {row, column});
  points = algebra.reorder(points,
                           getUnion(getOthers(points.loops, matrix), matrix));
  return matrix[0] == column;
}

/// `factor` as [the points' loops but `skipped`..., all of `width`].
Value NestBuilder::arrangeRows(OpOperand *factor, unsigned skipped,
                               ArrayRef<unsigned> width) {
  LoopList rows = getOthers(points.loops, skipped);
  LoopList loops = getUnion(rows, width);
  Value tensor = factor->get();
  if (getLoops(getMap(factor)) != loops)
    tensor = b.generate(algebra.getSizes(loops), [&](Exprs i) {
      Sizes indices(op.getNumLoops());
      for (auto [loop, index] : llvm::zip_equal(loops, i))
        indices[loop] = index;
      return b.at(factor->get(), evaluate(getMap(factor), indices));
    });
  if (width.size() == 1 && getRank(tensor) == int64_t(loops.size()))
    return tensor;
  return b.view(
      tensor, join({algebra.getSizes(rows), product(algebra.getSizes(width))}));
}

/// Leaves `factors` out of the terms, but for their `product` at each point.
void NestBuilder::replaceFactors(ArrayRef<OpOperand *> factors, Value product) {
  for (OpOperand *factor : factors)
    replaced[factor] = {b.materialize(1, getElementType(factor->get()))};
  if (product)
    replaced[factors.front()] = {product, {}, true};
}

/// The rest of the term weights the entries.
Value NestBuilder::trySpmm() {
  LoopList summed = getOthers(points.loops, resultLoops), width = denseKept;
  std::optional<SmallVector<OpOperand *>> factors = findFactors(width);
  if (summed.size() != 1 || !denseReduced.empty() || !replaced.empty() ||
      !factors || factors->size() > 1)
    return {};
  for (OpOperand *x : width.empty() ? operands : *factors) {
    std::optional<unsigned> row = findMissingLoop(x, width);
    if (!row || *row == summed[0] || !isFactor(x))
      continue;
    bool isTransposed = arrangeMatrix(*row, summed[0]);
    replaceFactors(x, {});
    denseKept.clear();
    Value weights = buildTerms();
    LoopList rows = getOthers(points.loops, summed);
    Sizes sizes =
        join({algebra.getSizes(rows), product(algebra.getSizes(width))});
    Value sums = rt::SpmmOp::create(
        b, getTensorType(sizes, getElementType(weights)), points.pattern,
        weights, arrangeRows(x, *row, width), Value(), isTransposed);
    LoopList loops = getUnion(rows, width);
    return place(width.size() == 1 ? sums
                                   : b.view(sums, algebra.getSizes(loops)),
                 loops);
  }
  return {};
}

bool NestBuilder::trySddmm() {
  std::optional<SmallVector<OpOperand *>> factors = findFactors(denseReduced);
  if (!factors || factors->size() != 2)
    return false;
  OpOperand *x = factors->front(), *y = factors->back();
  std::optional<unsigned> column = findMissingLoop(x, denseReduced);
  std::optional<unsigned> row = findMissingLoop(y, denseReduced);
  if (!row || !column || row == column ||
      !getCommon(denseKept, getUnion(getLoops(getMap(x)), getLoops(getMap(y))))
           .empty())
    return false;
  bool isTransposed = arrangeMatrix(*row, *column);
  Value rows = arrangeRows(x, *column, denseReduced);
  Value columns = arrangeRows(y, *row, denseReduced);
  if (isTransposed)
    std::swap(rows, columns);
  replaceFactors(*factors, rt::SddmmOp::create(
                               b, getTensorType(Expr(), getElementType(rows)),
                               points.pattern, rows, columns));
  denseReduced.clear();
  return true;
}

/// The points become the entries of the product, and not its pairs of entries.
bool NestBuilder::trySpgemm() {
  LoopList summed = getOthers(points.loops, resultLoops);
  if (nest.sparse.size() != 2 || summed.size() != 1 ||
      findFactors(summed) != nest.sparse)
    return false;
  Points lhs = entries[nest.sparse[0]], rhs = entries[nest.sparse[1]];
  LoopList rows = getOthers(lhs.loops, rhs.loops);
  LoopList columns = getOthers(rhs.loops, lhs.loops);
  if (rows.size() != 1 || columns.size() != 1 || getRank(lhs.values) > 1 ||
      getRank(rhs.values) > 1)
    return false;
  if (getCommon(resultLoops, {rows[0], columns[0]})[0] == columns[0]) {
    std::swap(lhs, rhs);
    std::swap(rows, columns);
  }
  LoopList batch = getOthers(getCommon(lhs.loops, rhs.loops), summed);
  lhs = algebra.reorder(lhs, getUnion(batch, {rows[0], summed[0]}));
  rhs = algebra.reorder(rhs, getUnion(batch, {summed[0], columns[0]}));
  points = {rt::MultiplyOp::create(b, lhs.pattern.getType(), lhs.pattern,
                                   rhs.pattern),
            getUnion(batch, {rows[0], columns[0]})};
  replaceFactors(nest.sparse,
                 rt::SpgemmOp::create(b, lhs.values.getType(), lhs.pattern,
                                      lhs.values, rhs.pattern, rhs.values,
                                      points.pattern, points.loops.size()));
  return true;
}

} // namespace sgrad
