//===- Layout.cpp - The supported sparse encodings ------------------------===//

#include "SparseGrad/Dialect/Layout.h"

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

std::optional<Layout> Layout::get(Type type) {
  SparseTensorEncodingAttr encoding = getSparseTensorEncoding(type);
  if (!encoding || encoding.isSlice() || encoding.getExplicitVal() ||
      !encoding.isAllOrdered())
    return std::nullopt;

  auto isDense = [](LevelType level) {
    return isDenseLT(level) || isBatchLT(level);
  };
  ArrayRef<LevelType> levels = encoding.getLvlTypes();
  unsigned rank = levels.size();
  while (!levels.empty() && isDense(levels.back()))
    levels = levels.drop_back();
  ArrayRef<LevelType> sparse = levels.drop_while(isDense);
  if (sparse.empty() || !isCompressedLT(sparse.front()) ||
      !isUniqueLT(sparse.back()) ||
      llvm::any_of(sparse.drop_back(), isUniqueLT) ||
      !llvm::all_of(sparse.drop_front(), isSingletonLT))
    return std::nullopt;

  unsigned sparseRank = levels.size();
  bool isCoo = sparse.size() == sparseRank;
  if (!isCoo && sparse.size() != 1)
    return std::nullopt;
  if (encoding.isIdentity())
    return Layout{isCoo ? COO : CSR, sparseRank};
  if (!isCoo && sparseRank == 2 &&
      encoding.getDimToLvl() == getLevelOrder(type.getContext(), rank, true))
    return Layout{CSC, 2};
  return std::nullopt;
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
  if (!isa<Float32Type, Float64Type>(tensor.getElementType()))
    return emitError() << "a sparse tensor holds f32 or f64, not "
                       << tensor.getElementType();
  if (Layout::get(type))
    return success();
  return emitError()
         << "unsupported encoding " << tensor.getEncoding()
         << "; the supported ones are CSR (dense, compressed), CSC (CSR with "
            "the dimensions swapped), batched CSR (leading dense or batch "
            "levels) and COO (compressed(nonunique), singleton(nonunique)..., "
            "singleton), each with any trailing dense levels";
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
