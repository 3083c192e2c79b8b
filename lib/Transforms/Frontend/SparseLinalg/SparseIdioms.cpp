//===- SparseIdioms.cpp - What surrounds upstream's sparse kernels --------===//

#include "Frontend/Prepare.h"
#include "PassSupport.h"
#include "SparseNest.h"

#include "SparseGrad/Dialect/Levels.h"
#include "SparseGrad/Dialect/Ops/ShapeOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"
#include "SparseGrad/Dialect/SparseParts.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace sgrad {

bool isFreshTensor(Operation *op) {
  auto allocation = dyn_cast_if_present<bufferization::AllocTensorOp>(op);
  return allocation ? !allocation.getCopy()
                    : isa_and_present<tensor::EmptyOp>(op);
}

Value buildConversion(Emitter &b, Value source, Type type) {
  // As in upstream, what is stored is decided before the numbers are converted.
  if (Type element = getElementTypeOrSelf(type);
      element != getElementType(source)) {
    Type moved = cast<ShapedType>(type).clone(getElementType(source));
    return b.cast(
        mapStored(b, type, buildConversion(b, source, moved),
                  [&](Exprs in) { return convert(b, in[0], element); }),
        type);
  }
  if (isSparse(source) && isSparse(type))
    return ConvertOp::create(b, type, source);
  if (isSparse(source))
    return ToDenseOp::create(b, type, source);
  if (isSparse(type))
    return ToSparseOp::create(b, type, source);
  return b.cast(source, type);
}

static Value buildFresh(Emitter &b, RankedTensorType type, ValueRange dynamic) {
  if (!isSparse(type))
    return tensor::EmptyOp::create(b, type, dynamic);
  Sizes sizes;
  for (auto [dim, size] : llvm::enumerate(type.getShape()))
    sizes.push_back(type.isDynamicDim(dim)
                        ? b.wrap(dynamic[type.getDynamicDimIndex(dim)])
                        : size);
  return buildEmptySparse(b, sizes, type);
}

//===----------------------------------------------------------------------===//
// sparse_tensor.assemble
//===----------------------------------------------------------------------===//

namespace {
/// Walks down the levels of an `assemble`, with the coordinates so far of each
/// position of the level in hand. The arrays may be longer than they need be.
class LevelReader {
public:
  LevelReader(Emitter &b, sparse_tensor::AssembleOp op)
      : b(b), op(op), arrays(op.getLevels()) {}

  Value read();

private:
  Value takeFront(Value array, Expr length);
  Value readIndices(Value array, Expr length);
  void descendDense(Expr size);
  void descendCompressed();

  Emitter &b;
  sparse_tensor::AssembleOp op;
  /// The arrays that are still to be read.
  ValueRange arrays;
  Expr count = 1;
  /// i64 [count] for each level so far.
  Values lists;
};
} // namespace

Value LevelReader::takeFront(Value array, Expr length) {
  Values bounds = b.materializeIndices({0, length});
  return b.infer<SliceOp>({array, bounds[0], bounds[1]});
}

/// Positions and coordinates are unsigned.
Value LevelReader::readIndices(Value array, Expr length) {
  return b.map(takeFront(array, length), [&](Exprs in) {
    Value index = b.materialize(in[0]);
    if (getBitWidth(index.getType()) < 64)
      index = arith::ExtUIOp::create(b, b.getI64Type(), index);
    return convert(b, b.wrap(index), b.getI64Type());
  });
}

void LevelReader::descendDense(Expr size) {
  Sizes space{count, size};
  count = product(space);
  for (Value &list : lists)
    list = b.generate(space, [&](Exprs i) { return b.at(list, i[0]); });
  lists.push_back(b.generate(
      space, [&](Exprs i) { return convert(b, i[1], b.getI64Type()); }));
  for (Value &list : lists)
    list = b.view(list, count);
}

void LevelReader::descendCompressed() {
  Value offsets = readIndices(arrays.front(), count + 1);
  arrays = arrays.drop_front();
  Expr children = convert(b,
                          b.wrap(tensor::ExtractOp::create(
                              b, offsets, b.materializeIndices(count))),
                          b.getIndexType());
  // This fails first, if the last offset is more than there are coordinates.
  Value numbers =
      b.generate(b.getSize(takeFront(arrays.front(), children), 0),
                 [&](Exprs i) { return convert(b, i[0], b.getI64Type()); });
  auto tree = rt::FromOffsetsOp::create(
      b, b.getType<PatternType>(), getIndexListType(b), offsets, numbers,
      b.materializeIndices({count, children}));
  Value parents = SparseParts{tree.getResult(), {}, 2}.getCoordinates(b, 0);
  for (Value &list : lists)
    list = b.take(list, parents);
  count = children;
}

Value LevelReader::read() {
  RankedTensorType type = op.getType();
  sparse_tensor::SparseTensorEncodingAttr encoding =
      sparse_tensor::getSparseTensorEncoding(type);
  SmallVector<Level> levels = getLevels(type);
  // The next column of a COO region's array, which has one for each level.
  int64_t column = 0;
  for (auto [index, level] : llvm::enumerate(levels)) {
    int64_t size = level.part == Level::Remainder
                       ? level.divisor
                       : type.getDimSize(level.dim) / level.divisor;
    if (level.isDense) {
      descendDense(size);
      continue;
    }
    if (encoding.isCompressedLvl(index))
      descendCompressed();
    Value array = arrays.front();
    if (getRank(array) == 2)
      array = b.view(b.slice(array, 1, column++, 1), b.getSize(array, 0));
    else
      arrays = arrays.drop_front();
    lists.push_back(readIndices(array, count));
    b.checkIndices(lists.back(), "'sparse_tensor.assemble' op coordinate",
                   size);
  }

  Values coordinates;
  for (unsigned dim : llvm::seq(type.getRank()))
    coordinates.push_back(b.map(lists, [&](Exprs in) {
      Expr coordinate = 0;
      for (auto [level, part] : llvm::zip_equal(levels, in))
        if (level.dim == dim)
          coordinate =
              coordinate +
              part * (level.part == Level::Quotient ? level.divisor : 1);
      return coordinate;
    }));
  Type entries = getSparseType(type.getShape(), type.getElementType(),
                               {Layout::COO, unsigned(type.getRank())});
  Value stacked = stackCoordinates(b, coordinates);
  return ConvertOp::create(b, type,
                           CreateCooOp::create(b, entries, stacked,
                                               takeFront(op.getValues(), count),
                                               ValueRange()));
}

static LogicalResult verifyArrays(sparse_tensor::AssembleOp op) {
  sparse_tensor::SparseTensorEncodingAttr encoding =
      sparse_tensor::getSparseTensorEncoding(op.getType());
  if (!encoding || encoding.getBatchLvlRank() ||
      llvm::any_of(encoding.getLvlTypes(), sparse_tensor::isLooseCompressedLT))
    return emitError(op.getLoc())
           << "'sparse_tensor.assemble' needs a sparse level and no 'batch' or "
              "'loose_compressed' level; 'sgrad.create_csr' takes batches";
  bool sharesArray = encoding.getAoSCOOStart() < encoding.getLvlRank();
  for (auto [i, array] : llvm::enumerate(op->getOperands())) {
    int64_t rank = 1 + (sharesArray && i + 1 == op.getLevels().size());
    if (getRank(array) != rank)
      return emitError(op.getLoc())
             << "operand " << i << " of 'sparse_tensor.assemble' has rank "
             << getRank(array) << ", but must have rank " << rank;
  }
  return success();
}

//===----------------------------------------------------------------------===//
// The others
//===----------------------------------------------------------------------===//

LogicalResult raiseSparseIdiom(Operation *op) {
  Emitter b(op);
  if (isa<bufferization::DeallocTensorOp>(op)) {
    op->erase();
    return success();
  }
  if (auto assemble = dyn_cast<sparse_tensor::AssembleOp>(op);
      assemble && failed(verifyArrays(assemble)))
    return failure();
  Value replacement =
      TypeSwitch<Operation *, Value>(op)
          .Case([&](tensor::EmptyOp empty) {
            return isSparse(empty.getType())
                       ? buildFresh(b, empty.getType(), empty.getDynamicSizes())
                       : Value();
          })
          .Case([&](bufferization::AllocTensorOp allocation) -> Value {
            if (Value copy = allocation.getCopy())
              return copy;
            return buildFresh(b, allocation.getType(),
                              allocation.getDynamicSizes());
          })
          .Case([&](sparse_tensor::AssembleOp assemble) {
            return LevelReader(b, assemble).read();
          })
          .Case<sparse_tensor::ConvertOp, sparse_tensor::ReorderCOOOp>(
              [&](auto conversion) {
                return buildConversion(b, op->getOperand(0),
                                       conversion.getType());
              })
          .Case([&](sparse_tensor::LoadOp) { return op->getOperand(0); })
          .Case([&](sparse_tensor::NumberOfEntriesOp) {
            Value stored = op->getOperand(0);
            if (isSparse(stored))
              stored = SparseParts::of(b, stored).values;
            return b.materialize(product(b.getSizes(stored)), b.getIndexType());
          })
          .Default(Value());
  if (replacement)
    replaceOp(op, replacement);
  return success();
}

} // namespace sgrad
