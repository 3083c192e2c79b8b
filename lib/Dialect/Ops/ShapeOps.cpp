//===- ShapeOps.cpp - Rearranging and indexing ----------------------------===//

#include "SparseGrad/Dialect/Ops/ShapeOps.h"
#include "OpSupport.h"
#include "SparseGrad/Dialect/Ops/ReductionOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace sgrad {

//===----------------------------------------------------------------------===//
// Transpose, reshape and broadcast
//===----------------------------------------------------------------------===//

SmallVector<int64_t> TransposeOp::getPermutation() {
  if (!getPerm())
    return llvm::to_vector(llvm::reverse(llvm::seq(getRank(getX()))));
  return llvm::map_to_vector(
      *getPerm(), [&](int64_t dim) { return normalizeDim(dim, getX()); });
}

void TransposeOp::checkShapes(ShapeRule &rule) {
  SmallVector<int64_t> order = getPermutation();
  if (!rule.require(int64_t(order.size()) == getRank(getX()) &&
                        isPermutationVector(order),
                    "'perm' must list each of the {} dimensions of 'x' once",
                    {getRank(getX())}))
    return;
  rule.require(isPermutationVector(
                   ArrayRef(order).take_front(getSparseRank(getX().getType()))),
               "cannot move a dense dimension ahead of a sparse one");
  rule.yieldLike(getX(), applyPermutation(Exprs(rule.getSizes(getX())), order));
}

Values TransposeOp::decompose(Decomposer &b) {
  SmallVector<int64_t> order = getPermutation();
  if (!isSparse(getX()))
    return {b.transpose(getX(), order)};

  SparseParts x = SparseParts::of(b, getX());
  SmallVector<int64_t> storedOrder{0};
  for (int64_t dim : llvm::drop_begin(order, x.rank))
    storedOrder.push_back(getStoredAxis(getX(), dim));
  x.values = b.transpose(x.values, storedOrder);
  // A matrix is its own transpose, stored the other way.
  if (x.rank == 2)
    x.columnMajor ^= order[0] == 1;
  else
    x = x.permuteLevels(b, ArrayRef(order).take_front(x.rank));
  return {x.assemble(b, getType())};
}

LogicalResult TransposeOp::buildVjp(ReverseSweep &sweep) {
  Emitter &b = sweep.getEmitter();
  auto inverse =
      b.getDenseI64ArrayAttr(invertPermutationVector(getPermutation()));
  sweep.accumulate(getX(), TransposeOp::create(b, getX().getType(),
                                               sweep.lookup(*this), inverse));
  return success();
}

OpFoldResult TransposeOp::fold(FoldAdaptor) {
  SmallVector<int64_t> order = getPermutation();
  Value source = getX();
  if (auto first = source.getDefiningOp<TransposeOp>()) {
    order = applyPermutation(first.getPermutation(), order);
    source = first.getX();
  }
  return isIdentityPermutation(order) && source.getType() == getType()
             ? source
             : Value();
}

void ReshapeOp::checkShapes(ShapeRule &rule) {
  Sizes from = rule.getSizes(getX()), to = rule.getDeclaredSizes(getSizes());
  unsigned fromRank = getSparseRank(getX().getType()),
           toRank = getSparseRank(getType());
  rule.require(!fromRank == !toRank, "cannot change between sparse and dense");
  auto requireCount = [&](Exprs before, Exprs after, StringRef what) {
    Expr had = product(before), has = product(after);
    rule.require(had == has, "'x' has {} " + what + ", but the result has {}",
                 {had, has});
    rule.require(had < INT64_MAX, "cannot number the " + what + " in 64 bits");
  };
  requireCount(Exprs(from).drop_front(fromRank), Exprs(to).drop_front(toRank),
               fromRank ? "elements in a block" : "elements");
  requireCount(Exprs(from).take_front(fromRank), Exprs(to).take_front(toRank),
               "blocks");
  rule.yield(to, toRank, getElementType(getX()));
}

Values ReshapeOp::decompose(Decomposer &b) {
  Exprs sizes = b.getResultSizes();
  if (!isSparse(getX()))
    return {b.view(getX(), sizes)};

  SparseParts x = SparseParts::of(b, getX());
  unsigned rank = getSparseRank(getType());
  Value positions = x.getPositions(
      b, llvm::to_vector(llvm::seq<int64_t>(x.rank)), b.getSizes(getX()));
  Values coordinates;
  for (unsigned dim : llvm::seq(rank))
    coordinates.push_back(b.map(positions, [&](Exprs in) {
      return like(in[0], delinearize(in[0], sizes.take_front(rank))[dim]);
    }));
  Value values =
      b.view(x.values, join({x.getNumEntries(b), sizes.drop_front(rank)}));
  return {SparseParts::fromCoordinates(b, coordinates, values, sizes)
              .assemble(b, getType())};
}

LogicalResult ReshapeOp::buildVjp(ReverseSweep &sweep) {
  Emitter &b = sweep.getEmitter();
  RankedTensorType type = getX().getType();
  Values sizes;
  for (int64_t dim : llvm::seq(type.getRank()))
    if (type.isDynamicDim(dim))
      sizes.push_back(b.materialize(b.getSize(getX(), dim)));
  sweep.accumulate(getX(),
                   ReshapeOp::create(b, type, sweep.lookup(*this), sizes));
  return success();
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) {
  return getSizes().empty() && getX().getType() == getType() ? getX() : Value();
}

void BroadcastOp::checkShapes(ShapeRule &rule) {
  Sizes sizes = rule.getDeclaredSizes(getSizes());
  int64_t added = std::max<int64_t>(getType().getRank() - getRank(getX()), 0);
  unsigned sparseRank = getSparseRank(getX().getType());
  rule.broadcast(getX(), Exprs(sizes).drop_front(added), "the result");
  rule.yield(sizes, sparseRank ? sparseRank + added : 0,
             getElementType(getX()));
}

/// A copy of the entries of `x` for each index of `batch`.
static SparseParts repeatEntries(Emitter &b, const SparseParts &x, Exprs batch,
                                 Exprs sizes) {
  Sizes space = join({batch, x.getNumEntries(b)});
  auto list = [&](function_ref<Expr(Exprs)> number) {
    return b.view(b.generate(space,
                             [&](Exprs i) {
                               return convert(b, number(i), b.getI64Type());
                             }),
                  product(space));
  };
  Value sources = list([](Exprs i) { return i.back(); });
  Values coordinates;
  for (size_t dim : llvm::seq(batch.size()))
    coordinates.push_back(list([&](Exprs i) { return i[dim]; }));
  for (Value own : x.getCoordinates(b))
    coordinates.push_back(b.take(own, sources));
  return SparseParts::fromCoordinates(b, coordinates, b.take(x.values, sources),
                                      sizes);
}

Values BroadcastOp::decompose(Decomposer &b) {
  if (Exprs sizes = b.getResultSizes(); isSparse(getX()))
    return {repeatEntries(b, SparseParts::of(b, getX()),
                          sizes.drop_back(getRank(getX())), sizes)
                .assemble(b, getType())};
  return {b.generate(b.getResultSizes(),
                     [&](Exprs i) { return b.broadcastAt(getX(), i); })};
}

LogicalResult BroadcastOp::buildVjp(ReverseSweep &sweep) {
  Emitter &b = sweep.getEmitter();
  Value x = getX(), g = sweep.lookup(*this);
  if (!isSparse(x)) {
    sweep.accumulate(x, unbroadcast(b, g, x));
    return success();
  }
  auto added = llvm::to_vector(llvm::seq(getRank(g) - getRank(x)));
  Value sum = SumOp::create(b, x.getType(), g, b.getDenseI64ArrayAttr(added));
  // An empty batch gives a sum without entries.
  sweep.accumulate(x, MaskAsOp::create(b, x.getType(), sum, x));
  return success();
}

//===----------------------------------------------------------------------===//
// Concatenation and slicing
//===----------------------------------------------------------------------===//

void ConcatOp::checkShapes(ShapeRule &rule) {
  if (!rule.require(!getParts().empty(), "needs at least one part"))
    return;
  Value first = getParts().front();
  int64_t dim = rule.getDim(getDim(), first);
  Sizes sizes = rule.getSizes(first);
  for (Value part : getParts().drop_front()) {
    rule.requireSparseRank(part, getSparseRank(first.getType()));
    rule.require(getElementType(part) == getElementType(first),
                 "the parts must have one element type");
    if (!rule.require(getRank(part) == getRank(first),
                      "the parts have ranks {} and {}",
                      {getRank(first), getRank(part)}))
      return;
    Expr size = rule.getSizes(part)[dim];
    rule.match(part, replaceAt(sizes, dim, size), "the first part");
    sizes[dim] = sizes[dim] + size;
  }
  rule.yieldLike(first, sizes);
}

Values ConcatOp::decompose(Decomposer &b) {
  int64_t dim = normalizeDim(getDim(), getResult());
  if (!isSparse(getType()))
    return {b.concat(getParts(), dim)};

  auto parts = llvm::map_to_vector(
      getParts(), [&](Value part) { return SparseParts::of(b, part); });
  SparseParts result = parts.front();
  Values values;
  if (dim >= result.rank) {
    for (SparseParts &part : parts) {
      part = part.inOrder(b, result.columnMajor);
      result.pattern = rt::UniteOp::create(b, part.pattern.getType(),
                                           result.pattern, part.pattern);
    }
    for (const SparseParts &part : parts)
      values.push_back(result.read(b, part));
    result.values = b.concat(values, getStoredAxis(getResult(), dim));
    return {result.assemble(b, getType())};
  }

  SmallVector<Values> lists(result.rank);
  Expr offset = 0;
  for (auto [part, tensor] : llvm::zip_equal(parts, getParts())) {
    Values coordinates = part.getCoordinates(b);
    coordinates[dim] = b.map(coordinates[dim], [&](Exprs in) {
      return like(in[0], in[0] + offset);
    });
    for (auto [list, more] : llvm::zip_equal(lists, coordinates))
      list.push_back(more);
    values.push_back(part.values);
    offset = offset + b.getSize(tensor, dim);
  }
  auto coordinates = llvm::map_to_vector(
      lists, [&](const Values &list) { return b.concat(list, 0); });
  return {SparseParts::fromCoordinates(b, coordinates, b.concat(values, 0),
                                       b.getResultSizes())
              .assemble(b, getType())};
}

// The decomposition's own gradient would copy the cotangent once for each part.
Values ConcatGradOp::decompose(Decomposer &b) {
  if (isSparse(getCotangent()))
    return differentiateForwardOp(b, *this, kInfo);
  int64_t dim = normalizeDim(getDim(), getCotangent());
  Values slices;
  Expr offset = 0;
  for (Value part : getParts()) {
    Expr size = b.getSize(part, dim);
    slices.push_back(b.slice(getCotangent(), dim, offset, size));
    offset = offset + size;
  }
  return selectGradients(getWrt(), slices);
}

void SliceOp::checkShapes(ShapeRule &rule) {
  int64_t dim = rule.getDim(getDim(), getX());
  if (!rule.require(getStep() > 0 && getStep() <= INT32_MAX,
                    "'step' must be a positive 32-bit number, but is {}",
                    {getStep()}))
    return;
  Sizes sizes = rule.getSizes(getX());
  Expr begin = rule.getScalar(getBegin()), end = rule.getScalar(getEnd());
  rule.require(begin >= 0 && begin <= end && end <= sizes[dim],
               "[{}, {}) is not a range within dimension {}, of size {}",
               {begin, end, dim, sizes[dim]});
  rule.yieldLike(getX(),
                 replaceAt(sizes, dim, ceilDiv(end - begin, getStep())));
}

Values SliceOp::decompose(Decomposer &b) {
  int64_t dim = normalizeDim(getDim(), getX()), step = getStep();
  Expr begin = b.wrap(getBegin()), end = b.wrap(getEnd());
  if (dim >= getSparseRank(getX().getType()))
    return {transformStored(b, getType(), getX(), [&](Values x) {
      return b.slice(x[0], getStoredAxis(getX(), dim), begin,
                     b.getResultSizes()[dim], step);
    })};

  // Each of the two gives the slice's pattern, and the entries that it keeps.
  SparseParts x = SparseParts::of(b, getX());
  Type types[] = {x.pattern.getType(), getIndexListType(b)};
  Sizes levelSizes(b.getResultSizes().take_front(x.rank));
  int64_t level = x.columnMajor ? 1 - dim : dim;
  if (x.columnMajor)
    std::swap(levelSizes[0], levelSizes[1]);
  auto scanEntries = [&]() -> Values {
    Value keep = b.map(x.getCoordinates(b, dim), [&](Exprs in) {
      return in[0] >= begin && in[0] < end && (in[0] - begin) % step == 0;
    });
    auto kept = rt::FilterOp::create(b, types[0], types[1], x.pattern, keep);
    Values levels = SparseParts{kept.getResult(), {}, x.rank}.getCoordinates(b);
    levels[level] = b.map(levels[level], [&](Exprs in) {
      return like(in[0], (in[0] - begin) / step);
    });
    return {buildPattern(b, levels, levelSizes).first, kept.getRows()};
  };
  auto searchRows = [&]() -> Values {
    Value rows = b.generate(levelSizes[0], [&](Exprs i) {
      return convert(b, begin + i[0] * step, b.getI64Type());
    });
    return rt::SelectRowsOp::create(b, types[0], types[1], x.pattern, rows)
        ->getResults();
  };

  Values picked;
  if (level == 0) {
    // Most rows of a COO tensor may be empty, and too many to list.
    auto branch = scf::IfOp::create(
        b, types, b.materialize(levelSizes[0] <= x.getNumEntries(b)),
        /*withElseRegion=*/true);
    b.setInsertionPointToStart(branch.thenBlock());
    scf::YieldOp::create(b, searchRows());
    b.setInsertionPointToStart(branch.elseBlock());
    scf::YieldOp::create(b, scanEntries());
    b.setInsertionPointAfter(branch);
    picked = branch.getResults();
  } else {
    picked = scanEntries();
  }
  x.pattern = picked[0];
  return {x.withValues(b.take(x.values, picked[1])).assemble(b, getType())};
}

//===----------------------------------------------------------------------===//
// Indexing
//===----------------------------------------------------------------------===//

void GatherOp::checkShapes(ShapeRule &rule) {
  int64_t dim = rule.getDim(getDim(), getX());
  rule.match(getIndices(), "n");
  if (!rule.failed())
    rule.yieldLike(getX(), replaceAt(rule.getSizes(getX()), dim, rule["n"]));
}

Values GatherOp::decompose(Decomposer &b) {
  int64_t dim = normalizeDim(getDim(), getX());
  b.checkIndices(getIndices(), "'sgrad.gather' op index",
                 b.getSize(getX(), dim));
  if (dim >= getSparseRank(getX().getType()))
    return {transformStored(b, getType(), getX(), [&](Values x) {
      return b.take(x[0], getIndices(), getStoredAxis(getX(), dim));
    })};

  // Swapping the level to the front is its own inverse.
  SparseParts x = SparseParts::of(b, getX());
  auto order = llvm::to_vector(llvm::seq<int64_t>(x.rank));
  std::swap(order[0], order[x.columnMajor ? 1 - dim : dim]);
  x = x.permuteLevels(b, order);
  auto selected = rt::SelectRowsOp::create(
      b, x.pattern.getType(), getIndexListType(b), x.pattern, getIndices());
  x.pattern = selected.getResult();
  x.values = b.take(x.values, selected.getRows());
  return {x.permuteLevels(b, order).assemble(b, getType())};
}

void IotaOp::checkShapes(ShapeRule &rule) {
  if (getDim())
    rule.require(int64_t(*getDim()) >= -getType().getRank() &&
                     int64_t(*getDim()) < getType().getRank(),
                 "dimension {} does not exist in the result", {*getDim()});
  rule.yield(rule.getDeclaredSizes(getSizes()));
}

Values IotaOp::decompose(Decomposer &b) {
  Exprs sizes = b.getResultSizes();
  return {b.generate(sizes, [&](Exprs i) {
    return convert(b,
                   getDim() ? i[normalizeDim(*getDim(), getResult())]
                            : linearize(i, sizes),
                   getType().getElementType());
  })};
}

void SgradDialect::addShapeOps() {
  addOps<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Ops/ShapeOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/ShapeOps.cpp.inc"
