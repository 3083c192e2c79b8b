//===- NestTerms.cpp - A sparse nest's points and terms -------------------===//

#include "NestBuilder.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"

using namespace mlir;

namespace sgrad {

LoopList getLoops(AffineMap map) {
  LoopList loops;
  for (AffineExpr subscript : map.getResults())
    if (auto loop = dyn_cast<AffineDimExpr>(subscript))
      loops = getUnion(loops, loop.getPosition());
  return loops;
}

NestBuilder::NestBuilder(Emitter &b, const SparseNest &nest)
    : b(b), nest(nest), op(nest.op), algebra(b, getLoopSizes(b, op)),
      resultLoops(getLoops(getMap(nest.getInit()))) {
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs())
    if (nest.reads(operand) && !(nest.isReduction() && op.isDpsInit(operand)))
      operands.push_back(operand);
  for (OpOperand *operand : nest.sparse) {
    entries[operand] = algebra.getEntries(operand->get(), getMap(operand));
    points.loops = getUnion(points.loops, entries[operand].loops);
  }
  // What is present may depend on any loop.
  if (nest.presence)
    points.loops =
        getUnion(points.loops, llvm::to_vector(llvm::seq(op.getNumLoops())));
  denseKept = getOthers(resultLoops, points.loops);
  denseReduced =
      getOthers(getUnusedLoops(getMap(nest.getInit())), points.loops);
}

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
  if (!nest.presence)
    return;
  Value keep = evaluateAtPoints(nest.presence, /*reducesPoints=*/false);
  points.pattern =
      rt::FilterOp::create(b, points.pattern.getType(), getIndexListType(b),
                           points.pattern, keep)
          .getResult();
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
        map.isProjectedPermutation() &&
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
Value NestBuilder::evaluateAtPoints(Value term, bool reducesPoints) {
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
    return b.wrap(mapping.lookupOrDefault(term));
  });
}

} // namespace sgrad
