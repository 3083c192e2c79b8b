//===- SparseNest.cpp - One result of a sparse linalg op ------------------===//
//
// The loops that index a sparse dimension run over *points*: the entries of the
// one sparse operand, or a join or a union of several. The other loops stay
// dense. Each operand is gathered into a row for each point, the body makes a
// term of those rows, and the terms are scattered into the result. That is an
// edge program, so `fuse-edges` stores none of the rows.
//
// Where two operands are factors of the term and the loops are those of SpMM,
// SDDMM or SpGEMM, the hand-tuned kernel multiplies them instead.
//
//===----------------------------------------------------------------------===//

#include "SparseNest.h"
#include "PassSupport.h"
#include "Points.h"

#include "SparseGrad/Dialect/Ops/ArithmeticOps.h"
#include "SparseGrad/Dialect/Ops/ShapeOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace sgrad {

Value SparseNest::getTerm() const {
  if (accumulation && accumulation->term)
    return accumulation->term;
  return linalg::LinalgOp(op).getBlock()->getTerminator()->getOperand(index);
}

OpOperand *SparseNest::getInit() const {
  return linalg::LinalgOp(op).getDpsInitOperand(index);
}

bool isKnownZero(Value tensor) {
  if (auto listed = tensor.getDefiningOp<CreateCooOp>())
    return listed.getValues().getType().getShape().front() == 0;
  return matchUniformConstant(tensor) == 0.0;
}

Value buildEmptySparse(Emitter &b, Exprs sizes, Type type) {
  unsigned rank = getSparseRank(type);
  Sizes dynamic;
  for (auto [size, declared] :
       llvm::zip_equal(sizes, cast<ShapedType>(type).getShape()))
    if (ShapedType::isDynamic(declared))
      dynamic.push_back(size);
  Value indices = b.empty({rank, 0}, b.getI64Type());
  Value values = b.empty(join({Expr(0), sizes.drop_front(rank)}),
                         getElementTypeOrSelf(type));
  return CreateCooOp::create(b, type, indices, values,
                             b.materializeIndices(dynamic));
}

Value storeAll(Emitter &b, Value dense, Type type) {
  if (!isSparse(type))
    return b.cast(dense, type);
  unsigned rank = getSparseRank(type);
  Sizes sizes = b.getSizes(dense);
  SparseParts parts{
      buildFullPattern(b, Exprs(sizes).take_front(rank)), {}, rank};
  parts.values = b.view(
      dense, join({parts.getNumEntries(b), Exprs(sizes).drop_front(rank)}));
  return parts.assemble(b, type);
}

/// The loops that are whole subscripts of `map`, in its order.
static LoopList getLoops(AffineMap map) {
  LoopList loops;
  for (AffineExpr subscript : map.getResults())
    if (auto loop = dyn_cast<AffineDimExpr>(subscript))
      loops = getUnion(loops, loop.getPosition());
  return loops;
}

namespace {

class NestBuilder {
public:
  NestBuilder(Emitter &b, const SparseNest &nest);

  Value build(RankedTensorType type);

private:
  /// An operand as the body reads it. `tensor` has the dimensions of
  /// `subscripts`, after a row for each point if `hasRows`.
  struct Source {
    Value tensor;
    AffineMap subscripts = {};
    bool hasRows = false;
  };

  AffineMap getMap(OpOperand *operand) {
    return op.getMatchingIndexingMap(operand);
  }
  bool isSum() const {
    return !nest.accumulation || nest.accumulation->combiner == Combiner::Sum;
  }
  LoopList getKept() const { return getCommon(resultLoops, points.loops); }

  // The points and the terms.
  void findPoints();
  Source gather(OpOperand *operand);
  Value buildTerms(bool reducesPoints = false);

  // The hand-tuned kernels.
  bool isFactor(OpOperand *operand);
  std::optional<SmallVector<OpOperand *>> findFactors(ArrayRef<unsigned> loops);
  std::optional<unsigned> findMissingLoop(OpOperand *factor,
                                          ArrayRef<unsigned> width);
  bool arrangeMatrix(unsigned row, unsigned column);
  Value arrangeRows(OpOperand *factor, unsigned skipped,
                    ArrayRef<unsigned> width);
  void replaceFactors(ArrayRef<OpOperand *> factors, Value product);
  Value trySpmm();
  bool trySddmm();
  bool trySpgemm();

  // The result.
  Value place(Value tensor, ArrayRef<unsigned> loops);
  Value buildDense();
  Value buildSparse(RankedTensorType type);

  Emitter &b;
  const SparseNest &nest;
  linalg::LinalgOp op;
  PointAlgebra algebra;
  /// The operands whose elements the body reads.
  SmallVector<OpOperand *> operands;
  DenseMap<OpOperand *, Points> entries;
  /// The operands that a kernel has dealt with.
  DenseMap<OpOperand *, Source> replaced;
  Points points;
  /// The result's loops, and the dense loops that are among them or not.
  LoopList resultLoops, denseKept, denseReduced;
};

} // namespace

NestBuilder::NestBuilder(Emitter &b, const SparseNest &nest)
    : b(b), nest(nest), op(nest.op), algebra(b, getLoopSizes(b, op)),
      resultLoops(getLoops(getMap(nest.getInit()))) {
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs())
    if (op.payloadUsesValueFromOperand(operand) &&
        !(nest.accumulation && op.isDpsInit(operand)))
      operands.push_back(operand);
  for (OpOperand *operand : nest.sparse) {
    entries[operand] = algebra.getEntries(operand->get(), getMap(operand));
    points.loops = getUnion(points.loops, entries[operand].loops);
  }
  denseKept = getOthers(resultLoops, points.loops);
  denseReduced =
      getOthers(getUnusedLoops(getMap(nest.getInit())), points.loops);
}

//===----------------------------------------------------------------------===//
// The points and the terms
//===----------------------------------------------------------------------===//

void NestBuilder::findPoints() {
  LoopList loops = points.loops;
  for (OperandSet clause : nest.clauses) {
    Points common;
    for (auto [i, operand] : llvm::enumerate(nest.sparse))
      if (clause >> i & 1)
        common = common.pattern ? algebra.join(common, entries[operand])
                                : entries[operand];
    common = algebra.extend(common, loops);
    points = points.pattern ? algebra.unite(points, common) : common;
  }
}

NestBuilder::Source NestBuilder::gather(OpOperand *operand) {
  Value tensor = operand->get();
  AffineMap map = getMap(operand);
  if (auto found = replaced.find(operand); found != replaced.end())
    return found->second;
  if (entries.contains(operand))
    return {algebra.read(entries[operand], points),
            map.getMinorSubMap(map.getNumResults() -
                               getSparseRank(tensor.getType())),
            true};
  if (isSparse(tensor))
    tensor = b.infer<ToDenseOp>(tensor);

  // Read through a mask, a dense expression is computed at the entries only.
  for (OpOperand *mask : nest.sparse)
    if (entries[mask].pattern == points.pattern && getMap(mask) == map &&
        points.loops.size() == map.getNumResults() &&
        getElementType(mask->get()) == getElementType(tensor))
      return {b.infer<ValuesOp>(b.infer<MaskAsOp>({tensor, mask->get()})),
              {},
              true};

  SmallVector<int64_t> order, others;
  LoopList loops;
  for (auto [dim, subscript] : llvm::enumerate(map.getResults())) {
    auto loop = dyn_cast<AffineDimExpr>(subscript);
    bool isGathered = loop && points.has(loop.getPosition());
    (isGathered ? order : others).push_back(dim);
    if (isGathered)
      loops.push_back(loop.getPosition());
  }
  if (loops.empty())
    return {tensor, map};
  AffineMap subscripts = map.dropResults(order);
  order.append(others);
  tensor = b.transpose(tensor, order);
  Sizes sizes = b.getSizes(tensor);
  if (loops.size() > 1)
    tensor =
        b.view(tensor, join({product(Exprs(sizes).take_front(loops.size())),
                             Exprs(sizes).drop_front(loops.size())}));
  return {b.take(tensor, algebra.getPositions(points, loops)), subscripts,
          true};
}

/// [points, `denseKept`...], already combined over `denseReduced`.
Value NestBuilder::buildTerms(bool reducesPoints) {
  auto sources = llvm::map_to_vector(
      operands, [&](OpOperand *operand) { return gather(operand); });
  Values coordinates = points.getParts().getCoordinates(b);
  Sizes outer = algebra.getSizes(denseKept),
        inner = algebra.getSizes(denseReduced);
  Sizes &withPoints = reducesPoints ? inner : outer;
  withPoints.insert(withPoints.begin(), algebra.count(points));
  Combiner combiner = isSum() ? Combiner::Sum : nest.accumulation->combiner;

  return b.reduce(combiner, outer, inner, [&](Exprs i, Exprs j) {
    Expr point = (reducesPoints ? j : i).consume_front();
    Sizes indices(op.getNumLoops(), 0);
    for (auto [loop, index] : llvm::zip_equal(denseKept, i))
      indices[loop] = index;
    for (auto [loop, index] : llvm::zip_equal(denseReduced, j))
      indices[loop] = index;
    for (auto [loop, list] : llvm::zip_equal(points.loops, coordinates))
      indices[loop] = convert(b, b.at(list, point), b.getIndexType());

    // Unlike +0, -0 folds out of a sum.
    IRMapping mapping;
    for (Value total : op.getRegionOutputArgs())
      mapping.map(total,
                  b.materialize(total.getType().isFloat() ? Expr(-0.0) : 0,
                                total.getType()));
    for (auto [operand, source] : llvm::zip_equal(operands, sources)) {
      Value argument = op.getMatchingBlockArgument(operand);
      Sizes at =
          source.subscripts ? evaluate(source.subscripts, indices) : Sizes();
      if (source.hasRows)
        at.insert(at.begin(), point);
      mapping.map(argument, isa<TensorType>(source.tensor.getType())
                                ? b.materialize(b.at(source.tensor, at))
                                : source.tensor);
    }
    inlineBody(b, op, indices, mapping);
    return b.wrap(mapping.lookupOrDefault(nest.getTerm()));
  });
}

//===----------------------------------------------------------------------===//
// The hand-tuned kernels
//===----------------------------------------------------------------------===//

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

//===----------------------------------------------------------------------===//
// The result
//===----------------------------------------------------------------------===//

/// `tensor`, which has a dimension for each of `loops`, in the result's shape.
Value NestBuilder::place(Value tensor, ArrayRef<unsigned> loops) {
  tensor = b.transpose(
      tensor, llvm::map_to_vector(resultLoops, [&](unsigned loop) -> int64_t {
        return llvm::find(loops, loop) - loops.begin();
      }));
  Value init = nest.getInit()->get();
  return getRank(tensor) == getRank(init) ? tensor
                                          : b.view(tensor, b.getSizes(init));
}

/// All terms combined, without the initial value.
Value NestBuilder::buildDense() {
  if (Value product = trySpmm())
    return product;
  LoopList kept = getKept(), loops = getUnion(kept, denseKept);
  // Rows are scattered fastest in order, and a pattern remembers its orders.
  if (!denseKept.empty() && replaced.empty())
    points = algebra.reorder(points, getUnion(kept, points.loops));
  Value totals = buildTerms(/*reducesPoints=*/kept.empty());
  Expr size = product(algebra.getSizes(kept));
  Value positions = kept.empty() ? Value() : algebra.getPositions(points, kept);
  if (positions && isSum())
    totals = b.scatter(positions, totals, size);
  if (isSum())
    return place(kept.size() > 1 ? b.view(totals, algebra.getSizes(loops))
                                 : totals,
                 loops);

  // The iterations that were skipped add a term of zero.
  Combiner combiner = nest.accumulation->combiner;
  Value counts = b.fill({}, b.getI64Type(), algebra.count(points));
  if (positions) {
    Value neutral = b.fill(replaceAt(b.getSizes(totals), 0, size),
                           getElementType(totals), getNeutral(combiner));
    totals = b.infer<ScatterReduceOp>(
        {neutral, positions, totals},
        b.getNamedAttr("kind", b.getStringAttr(getKindName(combiner))));
    Value ones = b.fill(algebra.count(points), b.getI64Type(), 1);
    counts = b.view(b.scatter(positions, ones, size), algebra.getSizes(kept));
    totals = b.view(totals, algebra.getSizes(loops));
  }
  Expr numTerms = product(algebra.getSizes(getOthers(points.loops, kept)));
  Expr hasTerms = product(algebra.getSizes(denseReduced)) > 0;
  return place(b.generate(algebra.getSizes(loops),
                          [&](Exprs i) {
                            Expr total = b.at(totals, i);
                            Expr count =
                                b.at(counts, i.take_front(kept.size()));
                            return select(count < numTerms && hasTerms,
                                          combine(combiner, total, 0.0), total);
                          }),
               loops);
}

Value NestBuilder::buildSparse(RankedTensorType type) {
  LoopList kept = getKept();
  if (kept.empty())
    return storeAll(b, buildDense(), type);
  points.values = buildTerms();

  // First a hybrid, whose blocks are the result's other dimensions.
  AffineMap map = getMap(nest.getInit());
  SmallVector<int64_t> order, blockDims;
  for (auto [dim, subscript] : llvm::enumerate(map.getResults())) {
    auto loop = dyn_cast<AffineDimExpr>(subscript);
    (loop && points.has(loop.getPosition()) ? order : blockDims).push_back(dim);
  }
  order.append(blockDims);
  Sizes sizes =
      applyPermutation(Exprs(b.getSizes(nest.getInit()->get())), order);
  bool byColumn = kept.size() == 2 && getCommon(points.loops, kept) != kept;
  SparseParts parts =
      algebra.project(points, byColumn ? LoopList{kept[1], kept[0]} : kept)
          .getParts();
  parts.columnMajor = byColumn;
  if (blockDims.size() != denseKept.size())
    parts.values = b.view(
        parts.values,
        join({parts.getNumEntries(b), Exprs(sizes).drop_front(parts.rank)}));
  auto getType = [&](Layout layout) {
    return getSparseType(getStaticShape(sizes), type.getElementType(), layout);
  };
  Value result = parts.assemble(
      b, getType({byColumn ? Layout::CSC : Layout::COO, parts.rank}));
  if (!isIdentityPermutation(order)) {
    result = ConvertOp::create(
        b, getType({Layout::COO, unsigned(order.size())}), result);
    result = b.infer<TransposeOp>(
        result, b.getNamedAttr("perm", b.getDenseI64ArrayAttr(
                                           invertPermutationVector(order))));
  }
  return ConvertOp::create(b, type, result);
}

Value NestBuilder::build(RankedTensorType type) {
  Value init = nest.getInit()->get(), result;
  if (nest.clauses.empty()) {
    Sizes sizes = b.getSizes(init);
    result = isSparse(type) ? buildEmptySparse(b, sizes, type)
                            : b.fill(sizes, type.getElementType(), 0);
  } else {
    if (!trySpgemm()) {
      findPoints();
      trySddmm();
    }
    result = isSparse(type) ? buildSparse(type) : buildDense();
  }

  if (!nest.accumulation || (isSum() && isKnownZero(init)))
    return b.cast(result, type);
  if (isSparse(type))
    return AddOp::create(b, type, init, result);
  return b.cast(b.map({init, result},
                      [&](Exprs in) {
                        return combine(nest.accumulation->combiner, in[0],
                                       in[1]);
                      }),
                type);
}

Value SparseNest::build(Emitter &b, RankedTensorType type) const {
  return NestBuilder(b, *this).build(type);
}

} // namespace sgrad
