//===- SparseOps.cpp - Making and reading sparse tensors ------------------===//

#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "OpSupport.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace sgrad {

//===----------------------------------------------------------------------===//
// Constructors
//===----------------------------------------------------------------------===//

/// Checks `values` [n, block...] against the result, and returns its sizes.
template <typename Op>
static Sizes checkConstructor(ShapeRule &rule, Op op) {
  unsigned sparseRank = getSparseRank(op.getType());
  Sizes sizes = rule.getDeclaredSizes(op.getSizes());
  rule.match(op.getValues(), "n _block*");
  rule.match(op.getValues(),
             join({rule["n"], Exprs(sizes).drop_front(sparseRank)}),
             "a list of the result's blocks");
  rule.yield(sizes, sparseRank, getElementType(op.getValues()));
  return sizes;
}

template <typename Build, typename Op, typename... Lists>
static Value buildConstructor(Decomposer &b, Op op, Lists... lists) {
  unsigned sparseRank = getSparseRank(op.getType());
  Values sizes =
      b.materializeIndices(b.getResultSizes().take_front(sparseRank));
  auto built = Build::create(b, b.getType<PatternType>(), getIndexListType(b),
                             lists..., sizes, /*omit_identity=*/true);
  SparseParts parts{built.getResult(), {}, sparseRank};
  Expr count = parts.getNumEntries(b);
  Sizes stored = replaceAt(b.getSizes(op.getValues()), 0, count);
  Type type = getTensorType(stored, getElementType(op.getValues()));
  auto choice = scf::IfOp::create(
      b, type, b.materialize(b.getSize(built.getRows(), 0) == 0),
      /*withElseRegion=*/true);
  b.setInsertionPointToStart(choice.thenBlock());
  scf::YieldOp::create(b, b.cast(op.getValues(), type));
  b.setInsertionPointToStart(choice.elseBlock());
  scf::YieldOp::create(
      b, b.cast(b.scatter(built.getRows(), op.getValues(), count), type));
  b.setInsertionPointAfter(choice);
  parts.values = choice.getResult(0);
  return parts.assemble(b, op.getType());
}

void CreateCooOp::checkShapes(ShapeRule &rule) {
  rule.match(getIndices(), "S n");
  unsigned sparseRank = getSparseRank(getType());
  rule.require(rule["S"] == sparseRank,
               "'indices' has {} rows, but the result has {} sparse dimensions",
               {rule["S"], sparseRank});
  checkConstructor(rule, *this);
}

Values CreateCooOp::decompose(Decomposer &b) {
  return {buildConstructor<rt::FromCoordinatesOp>(b, *this, getIndices())};
}

void CreateCsrOp::checkShapes(ShapeRule &rule) {
  unsigned sparseRank = getSparseRank(getType());
  rule.require(sparseRank >= 2, "needs a result with rows and columns");
  rule.match(getOffsets(), "R");
  rule.match(getColumns(), "n");
  Sizes sizes = checkConstructor(rule, *this);
  Expr rows = product(Exprs(sizes).take_front(sparseRank - 1));
  rule.require(
      rule["R"] - 1 == rows,
      "'offsets' has {} elements, but must have one more than the {} rows",
      {rule["R"], rows});
}

Values CreateCsrOp::decompose(Decomposer &b) {
  return {buildConstructor<rt::FromOffsetsOp>(b, *this, getOffsets(),
                                              getColumns())};
}

//===----------------------------------------------------------------------===//
// Values and indices
//===----------------------------------------------------------------------===//

/// `value`, if it can replace a result of `type`.
static OpFoldResult ifOfType(Value value, Type type) {
  return value.getType() == type ? value : Value();
}

void ValuesOp::checkShapes(ShapeRule &rule) {
  Sizes sizes = rule.getSizes(getX());
  rule.yield(join({rule.getNumEntries(getX()),
                   Exprs(sizes).drop_front(getSparseRank(getX().getType()))}),
             0, getElementType(getX()));
}

Values ValuesOp::decompose(Decomposer &b) {
  return {SparseParts::of(b, getX()).values};
}

LogicalResult ValuesOp::buildVjp(ReverseSweep &sweep) {
  sweep.accumulate(getX(),
                   WithValuesOp::create(sweep.getEmitter(), getX().getType(),
                                        getX(), sweep.lookup(*this)));
  return success();
}

// Only where the count is known to match, or a check would be lost.
OpFoldResult ValuesOp::fold(FoldAdaptor) {
  auto source = getX().getDefiningOp<WithValuesOp>();
  auto sample = source ? source.getValues().getDefiningOp<SampleOp>() : nullptr;
  if (!sample || getPatternSource(sample.getMask()) != getPatternSource(getX()))
    return {};
  return ifOfType(sample, getType());
}

void IndicesOp::checkShapes(ShapeRule &rule) {
  rule.yield({getSparseRank(getX().getType()), rule.getNumEntries(getX())}, 0,
             IntegerType::get(getContext(), 64));
}

Values IndicesOp::decompose(Decomposer &b) {
  return {stackCoordinates(b, SparseParts::of(b, getX()).getCoordinates(b))};
}

void WithValuesOp::checkShapes(ShapeRule &rule) {
  rule.requireStorageOrderOf(getX());
  rule.match(getValues(), "n block*");
  Expr entries = rule.getNumEntries(getX());
  rule.require(rule["n"] == entries,
               "'values' has {} rows, but 'x' has {} entries",
               {rule["n"], entries});
  unsigned sparseRank = getSparseRank(getX().getType());
  Sizes sizes = rule.getSizes(getX());
  rule.yield(join({Exprs(sizes).take_front(sparseRank), rule.get("block*")}),
             sparseRank, getElementType(getValues()));
}

Values WithValuesOp::decompose(Decomposer &b) {
  return {SparseParts::of(b, getX())
              .withValues(getValues())
              .assemble(b, getType())};
}

LogicalResult WithValuesOp::buildVjp(ReverseSweep &sweep) {
  sweep.accumulate(getValues(),
                   sweep.getEmitter().infer<ValuesOp>(sweep.lookup(*this)));
  return success();
}

OpFoldResult WithValuesOp::fold(FoldAdaptor) {
  auto values = getValues().getDefiningOp<ValuesOp>();
  if (!values || getPatternSource(values.getX()) != getPatternSource(getX()))
    return {};
  return ifOfType(values.getX(), getType());
}

//===----------------------------------------------------------------------===//
// Conversions
//===----------------------------------------------------------------------===//

void ToDenseOp::checkShapes(ShapeRule &rule) {
  rule.yield(rule.getSizes(getX()), 0, getElementType(getX()));
}

Values ToDenseOp::decompose(Decomposer &b) {
  SparseParts x = SparseParts::of(b, getX());
  Exprs sizes = b.getResultSizes();
  Value positions =
      x.getPositions(b, llvm::to_vector(llvm::seq<int64_t>(x.rank)), sizes);
  return {
      b.view(b.scatter(positions, x.values, product(sizes.take_front(x.rank))),
             sizes)};
}

LogicalResult ToDenseOp::buildVjp(ReverseSweep &sweep) {
  sweep.accumulate(getX(),
                   MaskAsOp::create(sweep.getEmitter(), getX().getType(),
                                    sweep.lookup(*this), getX()));
  return success();
}

// to_dense(to_sparse(x)) is not x: its gradient is zero where x is.
OpFoldResult ToDenseOp::fold(FoldAdaptor) {
  auto converted = getX().getDefiningOp<ConvertOp>();
  if (!converted ||
      converted.getX().getType().getShape() != converted.getType().getShape())
    return {};
  getXMutable().assign(converted.getX());
  return getResult();
}

void ToSparseOp::checkShapes(ShapeRule &rule) {
  rule.yield(rule.getSizes(getX()), getSparseRank(getType()),
             getElementType(getX()));
}

Values ToSparseOp::decompose(Decomposer &b) {
  unsigned rank = getSparseRank(getType());
  Exprs sizes = b.getResultSizes();
  Value isStored = b.reduce(
      Combiner::Max, sizes.take_front(rank), sizes.drop_front(rank),
      [&](Exprs i, Exprs j) { return b.at(getX(), join({i, j})) != 0; });
  SparseParts parts{
      rt::FromMaskOp::create(b, b.getType<PatternType>(), isStored), {}, rank};
  auto dims = llvm::to_vector(llvm::seq(getRank(getX())));
  parts.values = parts.sample(b, getX(), dims, dims.size());
  return {parts.assemble(b, getType())};
}

LogicalResult ToSparseOp::buildVjp(ReverseSweep &sweep) {
  sweep.accumulate(getX(),
                   sweep.getEmitter().infer<ToDenseOp>(sweep.lookup(*this)));
  return success();
}

/// Moves the boundary between the sparse dimensions and the block to `rank`.
static SparseParts reblock(Emitter &b, SparseParts x, Exprs sizes,
                           unsigned rank) {
  if (rank == x.rank)
    return x;
  Values coordinates = x.getCoordinates(b);
  Exprs moved = sizes.take_front(std::max(rank, x.rank))
                    .drop_front(std::min(rank, x.rank));
  Expr perBlock = product(moved);

  if (rank < x.rank) {
    auto [pattern, blocks] = buildPattern(
        b, ValueRange(coordinates).take_front(rank), sizes.take_front(rank));
    SparseParts parts{pattern, {}, rank};
    Expr count = parts.getNumEntries(b);
    Value within = x.getPositions(
        b, llvm::to_vector(llvm::seq<int64_t>(rank, x.rank)), sizes);
    Value positions = b.map({blocks, within}, [&](Exprs in) {
      return in[0] * like(in[0], perBlock) + in[1];
    });
    Value values = b.scatter(positions, x.values, product({count, perBlock}));
    return parts.withValues(
        b.view(values, join({count, sizes.drop_front(rank)})));
  }

  Sizes space = join({x.getNumEntries(b), moved});
  Expr count = product(space);
  Values expanded;
  for (unsigned dim : llvm::seq(rank))
    expanded.push_back(b.view(
        b.generate(space,
                   [&](Exprs i) {
                     return dim < x.rank ? b.at(coordinates[dim], i[0])
                                         : convert(b, i[dim - x.rank + 1],
                                                   b.getI64Type());
                   }),
        count));
  return SparseParts::fromCoordinates(
      b, expanded, b.view(x.values, join({count, sizes.drop_front(rank)})),
      sizes);
}

void ConvertOp::checkShapes(ShapeRule &rule) {
  rule.yield(rule.getSizes(getX()), getSparseRank(getType()),
             getElementType(getX()));
}

Values ConvertOp::decompose(Decomposer &b) {
  return {reblock(b, SparseParts::of(b, getX()), b.getResultSizes(),
                  getSparseRank(getType()))
              .assemble(b, getType())};
}

LogicalResult ConvertOp::buildVjp(ReverseSweep &sweep) {
  Emitter &b = sweep.getEmitter();
  Type type = getX().getType();
  Value g = sweep.lookup(*this);
  if (getSparseRank(type) == getSparseRank(getType()))
    sweep.accumulate(getX(), ConvertOp::create(b, type, g));
  else
    sweep.accumulate(getX(), MaskAsOp::create(b, type, g, getX()));
  return success();
}

OpFoldResult ConvertOp::fold(FoldAdaptor) {
  auto first = getX().getDefiningOp<ConvertOp>();
  if (first && first.getX().getType() == getType() &&
      getSparseRank(first.getType()) >= getSparseRank(getType()) &&
      first.getType().getShape() == getType().getShape())
    return first.getX();
  return ifOfType(getX(), getType());
}

//===----------------------------------------------------------------------===//
// Masks
//===----------------------------------------------------------------------===//

void MaskAsOp::checkShapes(ShapeRule &rule) {
  rule.match(getX(), rule.getSizes(getMask()), "'mask'");
  rule.yield(rule.getSizes(getMask()), getSparseRank(getMask().getType()),
             getElementType(getX()));
}

Values MaskAsOp::decompose(Decomposer &b) {
  SparseParts mask = SparseParts::of(b, getMask());
  if (isSparse(getX()))
    mask.values = mask.read(b, reblock(b, SparseParts::of(b, getX()),
                                       b.getResultSizes(), mask.rank));
  else
    mask.values = mask.sample(b, getX());
  return {mask.assemble(b, getType())};
}

LogicalResult MaskAsOp::buildVjp(ReverseSweep &sweep) {
  Emitter &b = sweep.getEmitter();
  Value g = sweep.lookup(*this);
  sweep.accumulate(getX(), isSparse(getX()) ? b.infer<MaskAsOp>({g, getX()})
                                            : b.infer<ToDenseOp>(g));
  return success();
}

OpFoldResult MaskAsOp::fold(FoldAdaptor) {
  Value source = getX();
  if (auto densified = source.getDefiningOp<ToDenseOp>())
    source = densified.getX();
  if (!isSparse(source) ||
      getPatternSource(source) != getPatternSource(getMask()) ||
      getMask().getType() != getType())
    return {};
  return ifOfType(source, getType());
}

void SampleOp::checkShapes(ShapeRule &rule) {
  int64_t sparseRank = getSparseRank(getMask().getType());
  int64_t fullRank = sparseRank + getType().getRank() - 1;
  llvm::SmallDenseSet<int64_t> distinct(llvm::from_range, getDims());
  if (!rule.require(getType().getRank() > 0 &&
                        int64_t(getDims().size()) == getRank(getX()) &&
                        distinct.size() == getDims().size() &&
                        llvm::all_of(distinct,
                                     [&](int64_t dim) {
                                       return dim >= 0 && dim < fullRank;
                                     }),
                    "'dims' must give each dimension of 'x' its own place"))
    return;
  Sizes maskSizes = rule.getSizes(getMask()), sizes = rule.getSizes(getX());
  Sizes result(getType().getRank(), 1);
  result[0] = rule.getNumEntries(getMask());
  for (auto [i, dim] : llvm::enumerate(getDims())) {
    if (dim >= sparseRank)
      result[dim - sparseRank + 1] = sizes[i];
    else if (getX().getType().getDimSize(i) != 1)
      rule.require(
          sizes[i] == maskSizes[dim],
          "dimension {} of a masked operand is {}, but the mask has {}",
          {i, sizes[i], maskSizes[dim]});
  }
  rule.yield(result, 0, getElementType(getX()));
}

Values SampleOp::decompose(Decomposer &b) {
  SparseParts mask = SparseParts::of(b, getMask());
  return {
      mask.sample(b, getX(), getDims(), mask.rank + getType().getRank() - 1)};
}

void FilterOp::checkShapes(ShapeRule &rule) {
  rule.require(!isSparse(getKeep()), "'keep' must be dense");
  rule.match(getKeep(), "n");
  Expr entries = rule.getNumEntries(getX());
  rule.require(rule["n"] == entries,
               "'keep' has {} elements, but 'x' has {} entries",
               {rule["n"], entries});
  rule.yieldLike(getX());
}

Values FilterOp::decompose(Decomposer &b) {
  return {
      SparseParts::of(b, getX()).filter(b, getKeep()).assemble(b, getType())};
}

void SgradDialect::addSparseOps() {
  addOps<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Ops/SparseOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/SparseOps.cpp.inc"
