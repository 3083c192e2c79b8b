//===- ProductOps.cpp - Matrix products and aggregation -------------------===//

#include "SparseGrad/Dialect/Ops/ProductOps.h"
#include "OpSupport.h"
#include "Products.h"
#include "SparseGrad/Dialect/Ops/ArithmeticOps.h"
#include "SparseGrad/Dialect/Ops/ShapeOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace sgrad {

static void requireNoBlocks(ShapeRule &rule, Value operand) {
  rule.require(!isSparse(operand) ||
                   getSparseRank(operand.getType()) == getRank(operand),
               rule.getName(operand) + " has dense trailing dimensions; use "
                                       "'sgrad.aggregate' for those");
}

Value buildSpmm(Emitter &b, const SparseParts &a, Value x, Exprs sizes,
                double alpha, Value addend, double beta) {
  return rt::SpmmOp::create(b, getTensorType(sizes, getElementType(x)),
                            a.pattern, a.values, x, addend, a.columnMajor,
                            alpha, beta);
}

Value buildSddmm(Emitter &b, const SparseParts &mask, Value x, Value y) {
  Sizes sizes = b.getSizes(x);
  Sizes stored =
      join({Expr(), Exprs(sizes).drop_front(mask.rank - 1).drop_back()});
  if (mask.columnMajor)
    std::swap(x, y);
  return rt::SddmmOp::create(b, getTensorType(stored, getElementType(x)),
                             mask.pattern, x, y);
}

//===----------------------------------------------------------------------===//
// Matrix products
//===----------------------------------------------------------------------===//

/// Whether `matrix` is one sparse matrix for all of the dense batch `batch`.
static bool isShared(MatmulOp op, Value matrix, Value batch) {
  if (!isSparse(matrix) || isSparse(batch) || getRank(matrix) != 2 ||
      getRank(batch) <= 2)
    return false;
  // Otherwise b is a batch of vectors.
  return matrix == op.getA() || getRank(batch) > 3 ||
         (op->getNumResults() && op.getType().getRank() == 3);
}

void MatmulOp::checkShapes(ShapeRule &rule) {
  requireNoBlocks(rule, getA());
  requireNoBlocks(rule, getB());
  if (bool sharesA = isShared(*this, getA(), getB());
      sharesA || isShared(*this, getB(), getA())) {
    rule.match(getA(), sharesA ? "M K" : "B* M K");
    rule.match(getB(), sharesA ? "B* K N" : "K N");
    return rule.yield(rule.get("B* M N"));
  }
  bool isVector = getRank(getB()) < getRank(getA());
  rule.match(getA(), "B* M K");
  rule.match(getB(), isVector ? "B* K" : "B* K N");
  Sizes sizes = rule.get(isVector ? "B* M" : "B* M N");
  rule.yield(sizes, isSparse(getA()) && isSparse(getB()) ? sizes.size() : 0);
}

/// `x` in a shape that differs by dimensions of size 1.
static Value reshape(Emitter &b, Value x, Exprs sizes) {
  if (!isSparse(x))
    return b.view(x, sizes);
  RankedTensorType type =
      getSparseType(getStaticShape(sizes), getElementType(x),
                    {Layout::COO, unsigned(sizes.size())});
  auto dynamic =
      llvm::filter_to_vector(sizes, [](Expr size) { return size.getValue(); });
  return ReshapeOp::create(b, type, x, b.materializeIndices(dynamic));
}

/// One product of the sparse `a` with the matrices of `x`, side by side.
static Value multiplyBatch(Emitter &b, const SparseParts &a, Value x,
                           Expr rows) {
  int64_t rank = getRank(x);
  auto order = llvm::to_vector(llvm::seq(rank));
  std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  Sizes sizes = applyPermutation(Exprs(b.getSizes(x)), order);
  Expr width = product(Exprs(sizes).drop_front());
  Value wide = buildSpmm(b, a, b.view(b.transpose(x, order), {sizes[0], width}),
                         {rows, width});
  return b.transpose(b.view(wide, replaceAt(sizes, 0, rows)),
                     invertPermutationVector(order));
}

Values MatmulOp::decompose(Decomposer &b) {
  Value lhs = getA(), rhs = getB();
  Exprs sizes = b.getResultSizes();
  Type element = getType().getElementType();
  if (isShared(*this, lhs, rhs))
    return {multiplyBatch(b, SparseParts::of(b, lhs), rhs, sizes.end()[-2])};
  if (isShared(*this, rhs, lhs)) {
    Value stacked =
        b.view(lhs, {product(sizes.drop_back()), b.getSize(lhs, -1)});
    return {b.view(b.infer<MatmulOp>({stacked, rhs}), sizes)};
  }
  if (getRank(rhs) < getRank(lhs)) {
    Value column = reshape(b, rhs, join({b.getSizes(rhs), Expr(1)}));
    Value result = reshape(b, b.infer<MatmulOp>({lhs, column}), sizes);
    return {isSparse(result) ? ConvertOp::create(b, getType(), result)
                             : result};
  }
  if (!isSparse(lhs) && !isSparse(rhs))
    return {rt::GemmOp::create(b, getTensorType(sizes, element), lhs, rhs)};
  if (!isSparse(rhs))
    return {buildSpmm(b, SparseParts::of(b, lhs), rhs, sizes)};

  SparseParts right = SparseParts::of(b, rhs);
  if (!isSparse(lhs)) {
    // x * a is the transpose of a' * x'.
    auto swapped =
        applyPermutation(sizes, getMatrixTransposition(getRank(lhs)));
    right.columnMajor = !right.columnMajor;
    return {b.transposeMatrix(
        buildSpmm(b, right, b.transposeMatrix(lhs), swapped))};
  }

  right = right.inRowOrder(b);
  SparseParts left = SparseParts::of(b, lhs).inRowOrder(b), result = left;
  result.pattern = rt::MultiplyOp::create(b, left.pattern.getType(),
                                          left.pattern, right.pattern);
  result.values = rt::SpgemmOp::create(b, left.values.getType(), left.pattern,
                                       left.values, right.pattern, right.values,
                                       result.pattern, left.rank);
  return {result.assemble(b, getType())};
}

void MaskedMatmulOp::checkShapes(ShapeRule &rule) {
  requireNoBlocks(rule, getMask());
  rule.match(getX(), "B* M K");
  rule.match(getY(), "B* K N");
  rule.match(getMask(), "B* M N");
  rule.yield(rule.getSizes(getMask()), getSparseRank(getMask().getType()));
}

Values MaskedMatmulOp::decompose(Decomposer &b) {
  SparseParts mask = SparseParts::of(b, getMask());
  mask.values = buildSddmm(b, mask, getX(), b.transposeMatrix(getY()));
  return {mask.assemble(b, getType())};
}

void AddmmOp::checkShapes(ShapeRule &rule) {
  requireNoBlocks(rule, getX());
  requireNoBlocks(rule, getY());
  rule.match(getX(), "M K");
  rule.match(getY(), "K N");
  rule.broadcast(getInput(), rule.get("M N"), "the product");
  bool staysSparse =
      isSparse(getInput()) && isSparse(getX()) && isSparse(getY());
  if (staysSparse)
    requireNoBlocks(rule, getInput());
  rule.yield(rule.get("M N"), staysSparse ? 2 : 0);
}

Values AddmmOp::decompose(Decomposer &b) {
  Exprs sizes = b.getResultSizes();
  Value input = getBeta() == 0 ? Value() : getInput();
  if (isSparse(getType())) {
    auto scale = [&](Value x, double factor) {
      return mapStored(b, x.getType(), x,
                       [&](Exprs in) { return in[0] * factor; });
    };
    Value sum = scale(b.infer<MatmulOp>({getX(), getY()}), getAlpha());
    if (input)
      sum = b.infer<AddOp>({scale(input, getBeta()), sum});
    return {SparseParts::of(b, sum).assemble(b, getType())};
  }
  if (input && isSparse(input))
    input = b.infer<ToDenseOp>(input);

  if (isSparse(getX()) && !isSparse(getY())) {
    // The kernel adds a row or a whole matrix.
    auto stretch = [&](Exprs target) {
      input =
          b.generate(target, [&](Exprs i) { return b.broadcastAt(input, i); });
    };
    if (input && llvm::is_contained(getInput().getType().getShape(), 1))
      stretch(sizes.take_back(getRank(input)));
    else if (input && getRank(input) == 0)
      stretch(sizes.back());
    return {buildSpmm(b, SparseParts::of(b, getX()), getY(), sizes, getAlpha(),
                      input, getBeta())};
  }

  Value product = b.infer<MatmulOp>({getX(), getY()});
  if (isSparse(product))
    product = b.infer<ToDenseOp>(product);
  return {b.generate(sizes, [&](Exprs i) {
    Expr scaled = b.at(product, i) * getAlpha();
    return input ? b.broadcastAt(input, i) * getBeta() + scaled : scaled;
  })};
}

void SegmentMatmulOp::checkShapes(ShapeRule &rule) {
  rule.match(getX(), "N K");
  rule.match(getWeights(), "_ K M");
  rule.match(getIndices(), "N");
  rule.yield(rule.get("N M"));
}

Values SegmentMatmulOp::decompose(Decomposer &b) {
  Expr count = b.getSize(getWeights(), 0);
  b.checkIndices(getIndices(), "'sgrad.segment_matmul' op index", count);
  Type list = RankedTensorType::get(ShapedType::kDynamic, b.getI32Type());
  auto groups =
      rt::GroupOp::create(b, list, list, getIndices(), b.materialize(count));
  return {rt::SegmentGemmOp::create(
      b, getTensorType(b.getResultSizes(), getElementType(getX())), getX(),
      getWeights(), groups.getOrder(), groups.getOffsets())};
}

//===----------------------------------------------------------------------===//
// Aggregation
//===----------------------------------------------------------------------===//

void AggregateOp::checkShapes(ShapeRule &rule) {
  rule.requireSparseRank(getA(), 2);
  bool hasHeads = getRank(getA()) > 2 || getRank(getX()) > 2;
  rule.match(getA(), getRank(getA()) > 2 ? "N M H" : "N M");
  rule.match(getX(), getRank(getX()) > 2 ? "M H F" : "M F");
  rule.yield(rule.get(hasHeads ? "N H F" : "N F"));
}

/// Each row's largest or smallest term, from x [M, H..., F].
static Value buildExtremum(Decomposer &b, const SparseParts &a, Value x,
                           Exprs sizes, bool largest) {
  if (!b.isForAutodiff())
    return rt::SpmmBestOp::create(b, getTensorType(sizes, getElementType(x)),
                                  a.pattern, a.values, x, largest);
  Value best = rt::SpmmArgBestOp::create(
      b, getTensorType(sizes, b.getI64Type()), a.pattern, x, a.values, largest);
  Value columns = a.getCoordinates(b, 1);
  return b.generate(sizes, [&](Exprs i) {
    Expr entry = b.at(best, i), exists = entry >= 0;
    Expr weight = b.read(a.values, replaceAt(i.drop_back(), 0, entry), exists);
    return weight *
           b.read(x, replaceAt(i, 0, b.read(columns, entry, exists)), exists);
  });
}

Values AggregateOp::decompose(Decomposer &b) {
  SparseParts a = SparseParts::of(b, getA());
  Sizes sizes(b.getResultSizes());
  Value x = getX();
  Expr sources = b.getSize(x, 0);
  if (getRank(x) < getRank(getA())) {
    x = b.generate(replaceAt(sizes, 0, sources),
                   [&](Exprs i) { return b.at(getX(), {i[0], i[2]}); });
  } else if (getRank(x) > getRank(getA())) {
    // Heads that share their weights are one wide head.
    sizes = {sizes[0], sizes[1] * sizes[2]};
    x = b.view(x, {sources, sizes[1]});
  }

  Value result;
  if (getKind() == "max" || getKind() == "min")
    result = buildExtremum(b, a.inRowOrder(b), x, sizes, getKind() == "max");
  else
    result = buildSpmm(b, a, x, sizes);
  if (getKind() == "mean") {
    Value counts =
        countPerIndex(b, a.getCoordinates(b, 0), sizes[0], getElementType(x));
    result = b.generate(
        sizes, [&](Exprs i) { return b.at(result, i) / b.at(counts, i[0]); });
  }
  return {b.view(result, b.getResultSizes())};
}

void SgradDialect::addProductOps() {
  addOps<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Ops/ProductOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/ProductOps.cpp.inc"
