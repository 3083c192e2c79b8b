//===- Points.cpp - Sets of a loop nest's iterations ----------------------===//

#include "Points.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"

#include "mlir/IR/AffineExprVisitor.h"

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

std::optional<SmallVector<int64_t>> getCoefficients(AffineExpr subscript,
                                                    unsigned numLoops) {
  SimpleAffineExprFlattener flattener(numLoops, /*numSymbols=*/0);
  if (failed(flattener.walkPostOrder(subscript)) || flattener.numLocals)
    return std::nullopt;
  return llvm::to_vector(
      ArrayRef(flattener.operandExprStack.back()).take_front(numLoops));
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
  auto levels = llvm::to_vector(llvm::seq(parts.rank));
  if (std::exchange(parts.columnMajor, false))
    std::swap(levels[0], levels[1]);
  AffineMap subscripts = map.getSubMap(levels);
  if (!subscripts.isProjectedPermutation())
    return solve(parts, subscripts);
  auto loops =
      llvm::map_to_vector<4>(llvm::seq(parts.rank), [&](unsigned level) {
        return subscripts.getDimPosition(level);
      });
  return {parts.pattern, loops, parts.values};
}

// Each subscript is solved for one of its loops, and the other loops take all
// their values: for a convolution's i + k, each entry is tried at each tap k.
Points PointAlgebra::solve(const SparseParts &parts,
                           AffineMap subscripts) const {
  struct Equation {
    unsigned level, loop;
    int64_t coefficient;
  };
  SmallVector<Equation> equations;
  LoopList loops, tried;
  auto levels = llvm::to_vector(llvm::seq(parts.rank));
  std::stable_partition(levels.begin(), levels.end(), [&](unsigned level) {
    return isa<AffineDimExpr>(subscripts.getResult(level));
  });
  for (unsigned level : levels) {
    SmallVector<int64_t> factors =
        *getCoefficients(subscripts.getResult(level), loopSizes.size());
    LoopList unknown;
    for (auto [loop, factor] : llvm::enumerate(factors))
      if (factor && !llvm::is_contained(loops, loop))
        unknown.push_back(loop);
    if (unknown.empty())
      continue;
    // Where sizes do not tell, the outer loop is taken for the longer.
    unsigned longest = *llvm::max_element(unknown, [&](unsigned l, unsigned r) {
      return loopSizes[l].getInteger().value_or(INT64_MAX) <
             loopSizes[r].getInteger().value_or(INT64_MAX);
    });
    equations.push_back({level, longest, factors[longest]});
    tried.append(getOthers(unknown, longest));
    loops.append(unknown);
  }

  Values coordinates = parts.getCoordinates(b);
  // `at` has an entry, and then a value for each of the loops that are tried.
  auto getIndices = [&](Exprs at) {
    Sizes indices(loopSizes.size(), 0);
    for (auto [loop, index] : llvm::zip_equal(tried, at.drop_front()))
      indices[loop] = index;
    for (auto [level, loop, coefficient] : equations)
      indices[loop] = (b.at(coordinates[level], at[0]) -
                       evaluate(subscripts, indices)[level]) /
                      coefficient;
    return indices;
  };
  Value hits = b.generate(
      sgrad::join({parts.getNumEntries(b), getSizes(tried)}), [&](Exprs at) {
        Sizes indices = getIndices(at);
        Expr isHit = true;
        for (unsigned loop : loops)
          isHit =
              isHit && indices[loop] >= 0 && indices[loop] < loopSizes[loop];
        for (auto [list, reached] :
             llvm::zip_equal(coordinates, evaluate(subscripts, indices)))
          isHit = isHit && b.at(list, at[0]) == reached;
        return isHit;
      });
  Values found =
      SparseParts{rt::FromMaskOp::create(b, b.getType<PatternType>(), hits),
                  {},
                  unsigned(tried.size() + 1)}
          .getCoordinates(b);
  llvm::sort(loops);
  Values lists = llvm::map_to_vector(loops, [&](unsigned loop) {
    return b.map(found, [&](Exprs at) {
      return convert(b, getIndices(at)[loop], b.getI64Type());
    });
  });
  SparseParts solved = SparseParts::fromCoordinates(
      b, lists, b.take(parts.values, found[0]), getSizes(loops));
  return {solved.pattern, loops, solved.values};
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
  Points all{buildFullPattern(b, getSizes(missing)), missing};
  return points.pattern ? join(points, all) : all;
}

Points PointAlgebra::unite(const Points &lhs, const Points &rhs) const {
  Value other = reorder({rhs.pattern, rhs.loops}, lhs.loops).pattern;
  return {b.createOrFold<rt::UniteOp>(other.getType(), lhs.pattern, other),
          lhs.loops};
}

} // namespace sgrad
