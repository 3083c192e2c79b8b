//===- Points.cpp - Sets of a loop nest's iterations ----------------------===//

#include "Points.h"

#include "SparseGrad/Dialect/Rt/PatternOps.h"

using namespace mlir;

namespace sgrad {

LoopList getCommon(ArrayRef<unsigned> first, ArrayRef<unsigned> second) {
  return llvm::filter_to_vector<4>(
      first, [&](unsigned loop) { return llvm::is_contained(second, loop); });
}

LoopList getOthers(ArrayRef<unsigned> first, ArrayRef<unsigned> second) {
  return llvm::filter_to_vector<4>(
      first, [&](unsigned loop) { return !llvm::is_contained(second, loop); });
}

LoopList getUnion(ArrayRef<unsigned> first, ArrayRef<unsigned> second) {
  LoopList loops(first);
  loops.append(getOthers(second, first));
  return loops;
}

Value buildFullPattern(Emitter &b, Exprs sizes) {
  return rt::FromMaskOp::create(b, b.getType<PatternType>(),
                                b.fill(sizes, b.getI1Type(), true));
}

static SmallVector<int64_t> getLevelsOf(const Points &points,
                                        ArrayRef<unsigned> loops) {
  return llvm::map_to_vector(loops, [&](unsigned loop) -> int64_t {
    return llvm::find(points.loops, loop) - points.loops.begin();
  });
}

Sizes PointAlgebra::getSizes(ArrayRef<unsigned> loops) const {
  return llvm::map_to_vector<4>(loops,
                                [&](unsigned loop) { return loopSizes[loop]; });
}

Expr PointAlgebra::count(const Points &points) const {
  return points.getParts().getNumEntries(b);
}

Value PointAlgebra::getCoordinates(const Points &points, unsigned loop) const {
  return points.getParts().getCoordinates(b, getLevelsOf(points, loop)[0]);
}

Values PointAlgebra::getCoordinates(const Points &points,
                                    ArrayRef<unsigned> loops) const {
  return llvm::map_to_vector(
      loops, [&](unsigned loop) { return getCoordinates(points, loop); });
}

Value PointAlgebra::getPositions(const Points &points,
                                 ArrayRef<unsigned> loops) const {
  return points.getParts().getPositions(b, getLevelsOf(points, loops),
                                        getSizes(points.loops));
}

Points PointAlgebra::getEntries(Value sparse, AffineMap map) const {
  SparseParts parts = SparseParts::of(b, sparse);
  auto subscripts = llvm::to_vector(map.getResults().take_front(parts.rank));
  if (std::exchange(parts.columnMajor, false))
    std::swap(subscripts[0], subscripts[1]);
  LoopList loops, levels;
  for (auto [level, subscript] : llvm::enumerate(subscripts)) {
    auto loop = dyn_cast<AffineDimExpr>(subscript);
    if (loop && !llvm::is_contained(loops, loop.getPosition())) {
      loops.push_back(loop.getPosition());
      levels.push_back(level);
    }
  }
  if (loops.size() == parts.rank)
    return {parts.pattern, loops, parts.values};

  // A diagonal, or a slice.
  parts = parts.filter(b, b.map(parts.getCoordinates(b), [&](Exprs in) {
    Expr isReached = true;
    for (auto [coordinate, subscript] : llvm::zip_equal(in, subscripts)) {
      auto constant = dyn_cast<AffineConstantExpr>(subscript);
      size_t first = llvm::find(subscripts, subscript) - subscripts.begin();
      isReached = isReached &&
                  coordinate == (constant ? constant.getValue() : in[first]);
    }
    return isReached;
  }));
  Values coordinates = llvm::map_to_vector(
      levels, [&](unsigned level) { return parts.getCoordinates(b, level); });
  parts = SparseParts::fromCoordinates(b, coordinates, parts.values,
                                       getSizes(loops));
  return {parts.pattern, loops, parts.values};
}

Points PointAlgebra::reorder(const Points &points,
                             ArrayRef<unsigned> loops) const {
  if (loops == ArrayRef(points.loops))
    return points;
  auto permuted =
      rt::PermuteOp::create(b, points.pattern.getType(), getIndexListType(b),
                            points.pattern, getLevelsOf(points, loops));
  return {permuted.getResult(), LoopList(loops),
          points.values ? b.take(points.values, permuted.getRows()) : Value()};
}

Points PointAlgebra::project(const Points &points,
                             ArrayRef<unsigned> loops) const {
  if (loops.size() == points.loops.size())
    return reorder(points, loops);
  SparseParts parts = SparseParts::fromCoordinates(
      b, getCoordinates(points, loops), points.values, getSizes(loops));
  return {parts.pattern, LoopList(loops), parts.values};
}

PointAlgebra::Pairs PointAlgebra::match(const Points &lhs,
                                        const Points &rhs) const {
  LoopList shared = getCommon(rhs.loops, lhs.loops);
  Value keys, table = rhs.pattern;
  if (shared.size() == 1) {
    keys = getCoordinates(lhs, shared[0]);
  } else {
    // A key numbers the distinct values of the shared loops, in their order.
    Expr numLeft = count(lhs), numRight = count(rhs), numKeys = 1;
    Value both = b.fill(numLeft + numRight, b.getI64Type(), 0);
    if (!shared.empty()) {
      Values coordinates = llvm::map_to_vector(shared, [&](unsigned loop) {
        return b.concat({getCoordinates(lhs, loop), getCoordinates(rhs, loop)},
                        0);
      });
      Points distinct{{}, shared};
      std::tie(distinct.pattern, both) =
          buildPattern(b, coordinates, getSizes(shared));
      numKeys = count(distinct);
    }
    keys = b.slice(both, 0, 0, numLeft);
    Value numbers = b.generate(
        numRight, [&](Exprs i) { return convert(b, i[0], b.getI64Type()); });
    table = buildPattern(b, {b.slice(both, 0, numLeft, numRight), numbers},
                         {numKeys, numRight})
                .first;
  }
  auto selected = rt::SelectRowsOp::create(b, table.getType(),
                                           getIndexListType(b), table, keys);
  return {SparseParts{selected.getResult(), {}, 1}.getCoordinates(b, 0),
          selected.getRows()};
}

Value PointAlgebra::read(const Points &source, const Points &points) const {
  Points sorted = reorder(source, getCommon(points.loops, source.loops));
  if (sorted.loops == points.loops)
    return points.getParts().read(b, sorted.getParts());
  Pairs pairs = match(points, sorted);
  return b.scatter(pairs.lhs, b.take(sorted.values, pairs.rhs), count(points));
}

Points PointAlgebra::join(const Points &lhs, const Points &rhs) const {
  Points sorted = reorder({rhs.pattern, rhs.loops},
                          getUnion(getCommon(lhs.loops, rhs.loops), rhs.loops));
  if (sorted.loops == lhs.loops)
    return {b.createOrFold<rt::IntersectOp>(lhs.pattern.getType(), lhs.pattern,
                                            sorted.pattern),
            lhs.loops};
  Pairs pairs = match(lhs, sorted);
  LoopList loops = getUnion(lhs.loops, sorted.loops);
  Values coordinates = llvm::map_to_vector(loops, [&](unsigned loop) {
    return lhs.has(loop) ? b.take(getCoordinates(lhs, loop), pairs.lhs)
                         : b.take(getCoordinates(sorted, loop), pairs.rhs);
  });
  return {buildPattern(b, coordinates, getSizes(loops)).first, loops};
}

Points PointAlgebra::extend(const Points &points,
                            ArrayRef<unsigned> loops) const {
  LoopList missing = getOthers(loops, points.loops);
  if (missing.empty())
    return {points.pattern, points.loops};
  return join(points, {buildFullPattern(b, getSizes(missing)), missing});
}

Points PointAlgebra::unite(const Points &lhs, const Points &rhs) const {
  Value other = reorder({rhs.pattern, rhs.loops}, lhs.loops).pattern;
  return {b.createOrFold<rt::UniteOp>(other.getType(), lhs.pattern, other),
          lhs.loops};
}

} // namespace sgrad
