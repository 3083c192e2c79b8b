//===- VoxelOps.cpp - Sparse 3-D convolution ------------------------------===//

#include "SparseGrad/Dialect/Ops/VoxelOps.h"
#include "OpSupport.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"
#include "Window.h"

#include <cfloat>

using namespace mlir;

namespace sgrad {

/// N, D, H and W.
static constexpr unsigned kSiteRank = 4;

static void matchVoxels(ShapeRule &rule, Value x) {
  rule.match(x, "N D H W C");
  rule.requireSparseRank(x, kSiteRank);
}

static Value buildRulebook(Emitter &b, Value sites, const Window &window,
                           Exprs taps, bool subm) {
  // What a submanifold window ignores must not keep two layers from sharing it.
  SmallVector<int64_t> padding =
      subm ? SmallVector<int64_t>(3) : window.padding;
  return rt::RulebookOp::create(
      b, b.getType<RulebookType>(), sites, b.materializeIndices(taps),
      window.ceilMode && !subm, window.dilation, padding, window.stride, subm);
}

static Value getSites(Emitter &b, Value rulebook, bool output) {
  return b.createOrFold<rt::SitesOp>(b.getType<PatternType>(), rulebook,
                                     output);
}

static Value buildPairs(Emitter &b, Value rulebook) {
  return rt::PairsOp::create(b, getTensorType({3, Expr()}, b.getI64Type()),
                             rulebook);
}

/// Each row's largest stored element of x [n, C], for a matrix pattern of
/// `rows`.
static Value takeRowMaxima(Emitter &b, Value rowOfEntry, Value columnOfEntry,
                           Expr rows, Value x) {
  Sizes sizes = b.getSizes(x);
  SparseParts matrix{
      buildPattern(b, {rowOfEntry, columnOfEntry}, {rows, sizes[0]}).first,
      {},
      2};
  sizes[0] = rows;
  Value best =
      rt::SpmmArgBestOp::create(b, getTensorType(sizes, b.getI64Type()),
                                matrix.pattern, x, Value(), /*largest=*/true);
  Value columns = matrix.getCoordinates(b, 1);
  return b.generate(sizes, [&](Exprs i) {
    Expr entry = b.at(best, i), exists = entry >= 0;
    return b.read(x, {b.read(columns, entry, exists), i[1]}, exists);
  });
}

/// Sums the rows of `values` by group, and averages them if `mean`.
static Value poolRows(Emitter &b, Value groups, Value values, Expr count,
                      bool mean) {
  Value sums = b.scatter(groups, values, count);
  if (!mean)
    return sums;
  Value counts = countPerIndex(b, groups, count, getElementType(values));
  return b.generate(b.getSizes(sums), [&](Exprs i) {
    return b.at(sums, i) / b.at(counts, i[0]);
  });
}

//===----------------------------------------------------------------------===//
// Convolution
//===----------------------------------------------------------------------===//

/// Matches the `kernel` and `bias` of a convolution of C channels.
static bool matchWeights(ShapeRule &rule, Value kernel, Value bias,
                         int64_t groups) {
  rule.match(kernel, "kD kH kW I O");
  rule.match(bias, "O");
  if (!rule.require(groups > 0, "'groups' must be positive, but is {}",
                    {groups}))
    return false;
  rule.require(
      product({rule["I"], groups}) == rule["C"],
      "'x' has {} channels, but 'kernel' takes {} in each of {} groups",
      {rule["C"], rule["I"], groups});
  return rule.require(rule["O"] % groups == 0,
                      "cannot split {} output channels into {} groups",
                      {rule["O"], groups});
}

/// Applies `rulebook` to the operands of a convolution.
template <typename Op>
static Value convolve(Emitter &b, Op op, Value rulebook, int64_t groups,
                      bool reversed = false) {
  SparseParts x = SparseParts::of(b, op.getX());
  Type type = op.getResult().getType();
  x.pattern = getSites(b, rulebook, /*output=*/!reversed);
  x.values =
      rt::SparseConvOp::create(b, getValuesType(type), rulebook, x.values,
                               op.getKernel(), groups, reversed);
  if (Value bias = op.getBias())
    x.values = b.generate(b.getSizes(x.values), [&](Exprs i) {
      return b.at(x.values, i) + b.at(bias, i[1]);
    });
  return x.assemble(b, type);
}

void SparseConv3dOp::checkShapes(ShapeRule &rule) {
  Window window(*this, 3);
  matchVoxels(rule, getX());
  if (!matchWeights(rule, getKernel(), getBias(), getGroups()) ||
      !window.check(rule))
    return;

  Sizes extents = rule.get("D H W"), taps = rule.get("kD kH kW");
  if (getSubm()) {
    for (auto [size, stride] : llvm::zip_equal(taps, window.stride)) {
      rule.require(size % 2 == 1,
                   "a submanifold kernel must be odd, but has size {}", {size});
      rule.require(stride == 1, "a submanifold stride must be 1, but is {}",
                   {stride});
    }
  } else {
    extents = window.count(rule, extents, taps);
  }
  rule.yield(join({rule["N"], extents, rule["O"]}), kSiteRank);
  rule.yieldOther(RulebookType::get(getContext()));
}

Values SparseConv3dOp::decompose(Decomposer &b) {
  Sizes taps = b.getSizes(getKernel());
  Value rulebook =
      buildRulebook(b, SparseParts::of(b, getX()).pattern, Window(*this, 3),
                    Exprs(taps).take_front(3), getSubm());
  return {convolve(b, *this, rulebook, getGroups()), rulebook};
}

void SparseConvGenerative3dOp::checkShapes(ShapeRule &rule) {
  // Small enough that its product with a stride does not overflow.
  constexpr int64_t kMaxExtent = int64_t(1) << 31;
  Window window(*this, 3);
  matchVoxels(rule, getX());
  if (!matchWeights(rule, getKernel(), getBias(), getGroups()) ||
      !window.check(rule, /*mayCut=*/"output_padding"))
    return;
  Sizes extents = rule.get("D H W"), taps = rule.get("kD kH kW");
  for (auto [dim, extra] :
       llvm::enumerate(window.getList("output_padding", 0))) {
    Expr inputs = extents[dim];
    if (!rule.require(inputs <= kMaxExtent,
                      "spatial dimension {} has {} positions, which is over {}",
                      {dim, inputs, kMaxExtent}))
      return;
    extents[dim] = (inputs - 1) * window.stride[dim] +
                   window.getSpan(dim, taps[dim]) +
                   (extra - 2 * window.padding[dim]);
    rule.require(
        inputs > 0 && taps[dim] > 0 && extents[dim] > 0,
        "spatial dimension {} has {} positions and {} taps, which leave {}",
        {dim, inputs, taps[dim], extents[dim]});
  }
  rule.yield(join({rule["N"], extents, rule["O"]}), kSiteRank);
  rule.yieldOther(RulebookType::get(getContext()));
}

Values SparseConvGenerative3dOp::decompose(Decomposer &b) {
  Window window(*this, 3);
  Sizes taps = b.getSizes(getKernel());
  Value rulebook = rt::GenerativeRulebookOp::create(
      b, b.getType<RulebookType>(), SparseParts::of(b, getX()).pattern,
      b.materializeIndices(
          join({Exprs(taps).take_front(3), b.getResultSizes().slice(1, 3)})),
      window.dilation, window.padding, window.stride);
  return {convolve(b, *this, rulebook, getGroups()), rulebook};
}

/// The shape rule of a convolution that is given its rulebook, once its kernel
/// has been matched.
static void followRulebook(ShapeRule &rule, Value x, Value rulebook,
                           bool reversed) {
  rule.requireSparseRank(x, kSiteRank);
  Sizes taps = rule.get("kD kH kW");
  Sizes sizes(kSiteRank);
  if (Emitter *b = rule.getEmitter()) {
    Type index = b->getIndexType();
    for (auto [dim, size] : llvm::enumerate(taps)) {
      Expr wanted =
          b->wrap(b->createOrFold<rt::WindowSizeOp>(index, rulebook, dim));
      rule.require(
          size == wanted,
          "dimension {} of 'kernel' is {}, but the rulebook's window has {}",
          {dim, size, wanted});
    }
    SparseParts given = SparseParts::of(*b, x);
    SparseParts sources{
        getSites(*b, rulebook, /*output=*/reversed), {}, kSiteRank};
    rule.require(b->wrap(rt::AreEqualOp::create(
                     *b, b->getI1Type(), given.pattern, sources.pattern)),
                 Twine("the {} sites of 'x' are not the rulebook's {} ") +
                     (reversed ? "output" : "input") + " sites",
                 {given.getNumEntries(*b), sources.getNumEntries(*b)});
    Value targets = getSites(*b, rulebook, /*output=*/!reversed);
    for (auto [level, size] : llvm::enumerate(sizes))
      size = b->wrap(rt::LevelSizeOp::create(*b, index, targets, level));
  }
  rule.yield(join({sizes, rule["O"]}), kSiteRank);
}

void SparseConvTranspose3dOp::checkShapes(ShapeRule &rule) {
  rule.match(getX(), "_N _D _H _W C");
  rule.match(getKernel(), "kD kH kW C O");
  rule.match(getBias(), "O");
  followRulebook(rule, getX(), getRulebook(), /*reversed=*/true);
}

Values SparseConvTranspose3dOp::decompose(Decomposer &b) {
  return {convolve(b, *this, getRulebook(), /*groups=*/1, /*reversed=*/true)};
}

void RulebookConvOp::checkShapes(ShapeRule &rule) {
  rule.match(getX(), "_N _D _H _W C");
  if (matchWeights(rule, getKernel(), getBias(), getGroups()))
    followRulebook(rule, getX(), getRulebook(), getReversed());
}

Values RulebookConvOp::decompose(Decomposer &b) {
  return {convolve(b, *this, getRulebook(), getGroups(), getReversed())};
}

void RulebookPairsOp::checkShapes(ShapeRule &rule) {
  Expr count;
  if (Emitter *b = rule.getEmitter())
    count = b->getSize(buildPairs(*b, getRulebook()), 1);
  rule.yield({3, count}, 0, IntegerType::get(getContext(), 64));
}

Values RulebookPairsOp::decompose(Decomposer &b) {
  // A copy, since the rulebook may keep the list.
  return {b.concat(buildPairs(b, getRulebook()), 0)};
}

//===----------------------------------------------------------------------===//
// Pooling
//===----------------------------------------------------------------------===//

static void checkPool(ShapeRule &rule, Operation *op) {
  Window window(op, 3, Window::DefaultStride::Size);
  matchVoxels(rule, op->getOperand(0));
  if (window.check(rule))
    rule.yield(
        join({rule["N"],
              window.count(rule, rule.get("D H W"), toSizes(window.size)),
              rule["C"]}),
        kSiteRank);
  rule.yieldOther(RulebookType::get(op->getContext()));
}

// Within a window, the order of the input rows is that of the taps.
static Values buildPool(Emitter &b, Operation *op, StringRef kind) {
  SparseParts x = SparseParts::of(b, op->getOperand(0));
  Window window(op, 3, Window::DefaultStride::Size);
  Value rulebook =
      buildRulebook(b, x.pattern, window, toSizes(window.size), /*subm=*/false);
  Value pairs = buildPairs(b, rulebook);
  auto getRow = [&](int64_t row) {
    return b.generate(b.getSize(pairs, 1),
                      [&](Exprs i) { return b.at(pairs, {row, i[0]}); });
  };
  x.pattern = getSites(b, rulebook, /*output=*/true);
  Value outputRows = getRow(2), inputRows = getRow(1);
  Expr count = x.getNumEntries(b);
  x.values = kind == "max"
                 ? takeRowMaxima(b, outputRows, inputRows, count, x.values)
                 : poolRows(b, outputRows, b.take(x.values, inputRows), count,
                            kind == "mean");
  return {x.assemble(b, op->getResult(0).getType()), rulebook};
}

void SparseMaxPool3dOp::checkShapes(ShapeRule &rule) { checkPool(rule, *this); }

Values SparseMaxPool3dOp::decompose(Decomposer &b) {
  return buildPool(b, *this, "max");
}

void SparsePool3dOp::checkShapes(ShapeRule &rule) { checkPool(rule, *this); }

Values SparsePool3dOp::decompose(Decomposer &b) {
  return buildPool(b, *this, getKind());
}

void GlobalPoolOp::checkShapes(ShapeRule &rule) {
  rule.match(getX(), "N _sites* C");
  rule.requireSparseRank(getX(), getRank(getX()) - 1);
  rule.yield(rule.get("N C"));
}

Values GlobalPoolOp::decompose(Decomposer &b) {
  SparseParts x = SparseParts::of(b, getX());
  Value samples = x.getCoordinates(b, 0);
  Expr count = b.getResultSizes()[0];
  if (getKind() != "max")
    return {poolRows(b, samples, x.values, count, getKind() == "mean")};
  Value rows = b.generate(x.getNumEntries(b), [&](Exprs i) {
    return convert(b, i[0], b.getI64Type());
  });
  return {takeRowMaxima(b, samples, rows, count, x.values)};
}

void VoxelizeOp::checkShapes(ShapeRule &rule) {
  rule.match(getPoints(), "P 3");
  rule.match(getFeatures(), "P C");
  rule.match(getSamples(), "P");
  rule.match(getOrigin(), "3");
  rule.match(getVoxelSize(), "3");
  Sizes sizes = rule.getDeclaredSizes(getSizes());
  if (!rule.require(sizes.size() == kSiteRank + 1,
                    "the result must be [N, D, H, W, C]"))
    return;
  rule.require(sizes.back() == rule["C"],
               "the result has {} channels, but 'features' has {}",
               {sizes.back(), rule["C"]});
  rule.yield(sizes, kSiteRank, getElementType(getFeatures()));
  rule.yield(rule["P"], 0, IntegerType::get(getContext(), 64));
}

Values VoxelizeOp::decompose(Decomposer &b) {
  Exprs grid = b.getResultSizes().take_front(kSiteRank);
  Expr points = b.getResultSizes(1)[0];
  Type i64 = b.getI64Type();
  b.checkIndices(getSamples(), "'sgrad.voxelize' op sample", grid[0]);
  Value smallest = b.materialize(std::numeric_limits<double>::denorm_min());
  rt::CheckRangeOp::create(
      b, getVoxelSize(), smallest, b.materialize(DBL_MAX), smallest,
      ValueRange(),
      "'sgrad.voxelize' op 'voxel_size' holds {}, but must be positive");

  auto getCell = [&](Expr point, int64_t axis) {
    return floor(
        (b.read(getPoints(), {point, axis}) - b.at(getOrigin(), Expr(axis))) /
        b.at(getVoxelSize(), Expr(axis)));
  };
  Value isInside = b.generate(points, [&](Exprs i) {
    Expr inside = true;
    for (int64_t axis : llvm::seq(3)) {
      Expr cell = convert(b, getCell(i[0], axis), b.getF64Type());
      inside = inside && cell >= 0 && cell < grid[axis + 1];
    }
    return inside;
  });
  SparseParts inside{
      rt::FromMaskOp::create(b, b.getType<PatternType>(), isInside), {}, 1};
  Value kept = inside.getCoordinates(b, 0);
  Values coordinates{b.map(kept, [&](Exprs in) {
    return convert(b, b.read(getSamples(), in), i64);
  })};
  for (int64_t axis : llvm::seq(3))
    coordinates.push_back(b.map(
        kept, [&](Exprs in) { return convert(b, getCell(in[0], axis), i64); }));
  auto [pattern, keptRows] = buildPattern(b, coordinates, grid);

  // Shifted by one, so that the points which nothing is scattered to get -1.
  Value rows = b.scatter(
      kept, b.map(keptRows, [](Exprs in) { return in[0] + 1; }), points);
  rows = b.map(rows, [](Exprs in) { return in[0] - 1; });
  SparseParts voxels{pattern, {}, kSiteRank};
  voxels.values = poolRows(b, rows, getFeatures(), voxels.getNumEntries(b),
                           getKind() == "mean");
  return {voxels.assemble(b, getResult().getType()), rows};
}

void SgradDialect::addVoxelOps() {
  addOps<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Ops/VoxelOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/VoxelOps.cpp.inc"
