//===- Layout.cpp - The supported sparse encodings ------------------------===//

#include "SparseGrad/Dialect/Layout.h"
#include "SparseGrad/Dialect/Levels.h"

#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"

using namespace mlir;
using namespace mlir::sparse_tensor;

namespace sgrad {

static AffineMap getLevelOrder(MLIRContext *context, unsigned rank,
                               bool columnMajor) {
  auto order = llvm::to_vector(llvm::seq(rank));
  if (columnMajor)
    std::swap(order[0], order[1]);
  return AffineMap::getPermutationMap(order, context);
}

/// What the level `expr` holds of which dimension.
static std::optional<Level> getLevel(AffineExpr expr) {
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return Level{dim.getPosition(), Level::Whole, 1};
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary || (expr.getKind() != AffineExprKind::FloorDiv &&
                  expr.getKind() != AffineExprKind::Mod))
    return std::nullopt;
  auto dim = dyn_cast<AffineDimExpr>(binary.getLHS());
  auto divisor = dyn_cast<AffineConstantExpr>(binary.getRHS());
  if (!dim || !divisor || divisor.getValue() < 1)
    return std::nullopt;
  return Level{dim.getPosition(),
               expr.getKind() == AffineExprKind::Mod ? Level::Remainder
                                                     : Level::Quotient,
               divisor.getValue()};
}

SmallVector<Level> getLevels(Type type) {
  SparseTensorEncodingAttr encoding = getSparseTensorEncoding(type);
  if (!encoding || encoding.getExplicitVal())
    return {};
  // Of each dimension, what the levels so far leave: all, or a remainder.
  constexpr int64_t kAll = -1;
  SmallVector<int64_t> left(encoding.getDimRank(), kAll);
  SmallVector<Level> levels;
  for (auto [index, format] : llvm::enumerate(encoding.getLvlTypes())) {
    AffineMap map = encoding.getDimToLvl();
    std::optional<Level> level =
        getLevel(map ? map.getResult(index)
                     : getAffineDimExpr(index, type.getContext()));
    if (!level || isNOutOfMLT(format) ||
        left[level->dim] !=
            (level->part == Level::Remainder ? level->divisor : kAll))
      return {};
    left[level->dim] = level->part == Level::Quotient ? level->divisor : 0;
    level->isDense = isDenseLT(format) || isBatchLT(format);
    levels.push_back(*level);
  }
  if (llvm::any_of(left, [](int64_t rest) { return rest != 0; }))
    return {};
  return levels;
}

bool hasOnlyDenseLevels(Type type) {
  SmallVector<Level> levels = getLevels(type);
  return !levels.empty() && llvm::all_of(levels, std::mem_fn(&Level::isDense));
}

/// The dense levels after the last sparse one are stored whole. This gives what
/// they span of each dimension, up to the last that they do not span all of.
static SmallVector<int64_t> getStoredExtents(ArrayRef<Level> levels) {
  SmallVector<int64_t> extents(
      levels.size() - llvm::count_if(levels,
                                     [](const Level &level) {
                                       return level.part == Level::Remainder;
                                     }),
      1);
  for (const Level &level : llvm::reverse(levels)) {
    if (!level.isDense)
      break;
    extents[level.dim] =
        level.part == Level::Remainder ? level.divisor : kWholeDimension;
  }
  while (!extents.empty() && extents.back() == kWholeDimension)
    extents.pop_back();
  return extents;
}

SmallVector<int64_t> getBlockSizes(Type type) {
  SmallVector<int64_t> extents = getStoredExtents(getLevels(type));
  if (llvm::all_of(extents, [](int64_t extent) { return extent == 1; }))
    return {};
  if (isColumnMajor(type))
    std::swap(extents[0], extents[1]);
  return extents;
}

std::optional<Layout> Layout::get(Type type) {
  SmallVector<Level> levels = getLevels(type);
  unsigned sparseRank = getStoredExtents(levels).size();
  if (sparseRank == 0)
    return std::nullopt;
  if (sparseRank == 2 && levels.front().dim == 1)
    return Layout{CSC, 2};
  size_t numDense = llvm::count_if(levels, std::mem_fn(&Level::isDense));
  bool hasRows =
      sparseRank > 1 && levels.front().isDense && numDense + 1 == levels.size();
  return Layout{hasRows ? CSR : COO, sparseRank};
}

bool isSparse(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getEncoding();
}

unsigned getSparseRank(Type type) {
  std::optional<Layout> layout = Layout::get(type);
  return layout ? layout->sparseRank : 0;
}

bool isColumnMajor(Type type) {
  std::optional<Layout> layout = Layout::get(type);
  return layout && layout->kind == Layout::CSC;
}

LogicalResult verifyLayout(Type type,
                           function_ref<InFlightDiagnostic()> emitError) {
  if (!isSparse(type))
    return success();
  auto tensor = cast<RankedTensorType>(type);
  if (Layout::get(type))
    return success();
  if (hasOnlyDenseLevels(type))
    return emitError() << "every level of " << tensor.getEncoding()
                       << " is dense; give 'sgrad' ops the tensor without it";
  return emitError()
         << "unsupported encoding " << tensor.getEncoding()
         << "; the supported ones have dense, batch, compressed and singleton "
            "levels, in any order of the dimensions, and may cut a dimension "
            "into blocks with 'floordiv' and then 'mod'";
}

RankedTensorType getSparseType(ArrayRef<int64_t> shape, Type element,
                               Layout layout) {
  SmallVector<LevelType> levels(shape.size(), LevelFormat::Dense);
  unsigned last = layout.sparseRank - 1;
  unsigned first = layout.kind == Layout::COO ? 0 : last;
  for (unsigned level = first; level <= last; ++level)
    levels[level] = *buildLevelType(level == first ? LevelFormat::Compressed
                                                   : LevelFormat::Singleton,
                                    /*ordered=*/true, /*unique=*/level == last);
  MLIRContext *context = element.getContext();
  AffineMap order =
      getLevelOrder(context, shape.size(), layout.kind == Layout::CSC);
  return RankedTensorType::get(
      shape, element, SparseTensorEncodingAttr::get(context, levels, order));
}

RankedTensorType getValuesType(Type type) {
  auto tensor = cast<RankedTensorType>(type);
  SmallVector<int64_t> shape{ShapedType::kDynamic};
  llvm::append_range(shape, tensor.getShape().drop_front(getSparseRank(type)));
  return RankedTensorType::get(shape, tensor.getElementType());
}

} // namespace sgrad
