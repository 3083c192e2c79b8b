//===- NestResults.cpp - From a sparse nest's terms to its result ---------===//

#include "NestBuilder.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Ops/ShapeOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace sgrad {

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

/// All terms combined. Only a fold takes the initial value in.
Value NestBuilder::buildDense() {
  if (nest.fold)
    return foldIntoDense();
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
  if (nest.fold)
    foldPoints();
  else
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

/// A sparse `result` with the entries of the initial value, which a sum adds to
/// and a fold replaces.
Value NestBuilder::mergeWithInit(Value result) {
  SparseParts added = SparseParts::of(b, result), merged = added;
  SparseParts init = SparseParts::of(b, nest.getInit()->get());
  merged.pattern = rt::UniteOp::create(b, added.pattern.getType(), init.pattern,
                                       added.pattern);
  SparseParts marks =
      added.withValues(b.fill(b.getSizes(added.values), b.getI1Type(), true));
  merged.values = b.map(
      {merged.read(b, init), merged.read(b, added), merged.read(b, marks)},
      [&](Exprs in) {
        return nest.fold ? select(in[2], in[1], in[0])
                         : combine(Combiner::Sum, in[0], in[1]);
      });
  return merged.assemble(b, result.getType());
}

Value NestBuilder::build(RankedTensorType type) {
  Value init = nest.getInit()->get(), result;
  if (sparse_tensor::ReduceOp fold = nest.fold; fold && nest.clauses.empty())
    return type.getRank() > 0
               ? init
               : b.fill({}, type.getElementType(), b.wrap(fold.getIdentity()));
  if (nest.clauses.empty()) {
    Sizes sizes = b.getSizes(init);
    result = isSparse(type) ? buildEmptySparse(b, sizes, type)
                            : b.fill(sizes, type.getElementType(), 0);
  } else {
    if (nest.presence || !trySpgemm()) {
      findPoints();
      trySddmm();
    }
    result = isSparse(type) ? buildSparse(type) : buildDense();
  }

  if (!nest.isReduction() || (isSum() && isKnownZero(init)))
    return b.cast(result, type);
  if (isSparse(type))
    return mergeWithInit(result);
  if (nest.fold)
    return b.cast(result, type);
  return b.cast(b.map({init, result},
                      [&](Exprs in) {
                        return combine(nest.accumulation->combiner, in[0],
                                       in[1]);
                      }),
                type);
}

} // namespace sgrad
