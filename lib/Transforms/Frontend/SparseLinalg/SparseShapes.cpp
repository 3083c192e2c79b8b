//===- SparseShapes.cpp - Upstream shape ops on sparse tensors ------------===//
//
// Any operand or result may be sparse or dense. Each op works on plain lists of
// entries, which are then converted to the layout that the result declares.
//
//===----------------------------------------------------------------------===//

#include "Frontend/Preconditions.h"
#include "Frontend/Prepare.h"
#include "Frontend/UpstreamOps.h"
#include "PassSupport.h"
#include "SparseNest.h"

#include "SparseGrad/Dialect/Ops/ShapeOps.h"
#include "SparseGrad/Dialect/SparseParts.h"

#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace sgrad {

static RankedTensorType getListType(ArrayRef<int64_t> shape, Type element) {
  return getSparseType(shape, element, {Layout::COO, unsigned(shape.size())});
}

/// `tensor` with a coordinate in every dimension.
static Value listEntries(Emitter &b, Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  return buildConversion(b, tensor,
                         getListType(type.getShape(), type.getElementType()));
}

static Value makeDense(Emitter &b, Value tensor) {
  return buildConversion(
      b, tensor, cast<RankedTensorType>(tensor.getType()).dropEncoding());
}

static Value reshape(Emitter &b, Value source, Exprs sizes, bool staysSparse) {
  staysSparse = staysSparse && isSparse(source);
  source = staysSparse ? listEntries(b, source) : makeDense(b, source);
  RankedTensorType type = getTensorType(sizes, getElementType(source));
  Sizes dynamic;
  for (auto [size, declared] : llvm::zip_equal(sizes, type.getShape()))
    if (ShapedType::isDynamic(declared))
      dynamic.push_back(size);
  if (staysSparse)
    type = getListType(type.getShape(), type.getElementType());
  return ReshapeOp::create(b, type, source, b.materializeIndices(dynamic));
}

/// The entries of `source` in a tensor of `sizes`. `move` gives a dimension's
/// new coordinate, and an entry that gets one outside the tensor is dropped.
static Value moveEntries(Emitter &b, Value source, Exprs sizes,
                         function_ref<Expr(unsigned, Expr)> move) {
  SparseParts parts = SparseParts::of(b, listEntries(b, source));
  parts = parts.filter(b, b.map(parts.getCoordinates(b), [&](Exprs in) {
    Expr isInside = true;
    for (auto [dim, coordinate] : llvm::enumerate(in)) {
      Expr moved = move(dim, coordinate);
      isInside = isInside && moved >= 0 && moved < sizes[dim];
    }
    return isInside;
  }));
  Values coordinates;
  for (unsigned dim : llvm::seq(parts.rank))
    coordinates.push_back(b.map(parts.getCoordinates(b, dim), [&](Exprs in) {
      return like(in[0], move(dim, in[0]));
    }));
  return SparseParts::fromCoordinates(b, coordinates, parts.values, sizes)
      .assemble(b, getListType(getStaticShape(sizes), getElementType(source)));
}

static Value concatenate(Emitter &b, ValueRange inputs, int64_t dim,
                         bool staysSparse) {
  Values parts = llvm::map_to_vector(inputs, [&](Value input) {
    return staysSparse ? listEntries(b, input) : makeDense(b, input);
  });
  return b.infer<ConcatOp>(parts,
                           b.getNamedAttr("dim", b.getI64IntegerAttr(dim)));
}

static Value slice(Emitter &b, tensor::ExtractSliceOp op) {
  auto wrap = [&](ArrayRef<OpFoldResult> list) {
    return llvm::map_to_vector<4>(
        list, [&](OpFoldResult mixed) { return b.wrapMixed(mixed); });
  };
  Sizes offsets = wrap(op.getMixedOffsets()), sizes = wrap(op.getMixedSizes());
  Sizes strides = wrap(op.getMixedStrides());
  Value result =
      moveEntries(b, op.getSource(), sizes, [&](unsigned dim, Expr at) {
        Expr stride = select(sizes[dim] > 1, strides[dim], 1);
        Expr distance = at - offsets[dim];
        return select(distance % stride == 0, distance / stride, -1);
      });
  llvm::SmallBitVector dropped = op.getDroppedDims();
  if (dropped.none())
    return result;
  Sizes kept;
  for (auto [dim, size] : llvm::enumerate(sizes))
    if (!dropped[dim])
      kept.push_back(size);
  return reshape(b, result, kept, isSparse(op.getType()));
}

static Value pad(Emitter &b, tensor::PadOp op) {
  Value border = op.getConstantPaddingValue();
  if (!isSparse(op.getSource()) || !border || !isKnownZero(border)) {
    auto dense = cast<tensor::PadOp>(b.clone(*op));
    b.setInsertionPoint(dense);
    dense.getSourceMutable().assign(makeDense(b, op.getSource()));
    dense.getResult().setType(op.getType().dropEncoding());
    b.setInsertionPointAfter(dense);
    return storeAll(b, dense, op.getType());
  }
  Sizes lows, sizes;
  for (auto [size, low, high] :
       llvm::zip_equal(b.getSizes(op.getSource()), op.getMixedLowPad(),
                       op.getMixedHighPad())) {
    lows.push_back(b.wrapMixed(low));
    for (Expr margin : {lows.back(), b.wrapMixed(high)})
      b.check(margin >= 0, "'tensor.pad' op padding {} is negative", margin);
    sizes.push_back(size + lows.back() + b.wrapMixed(high));
  }
  return moveEntries(b, op.getSource(), sizes,
                     [&](unsigned dim, Expr at) { return at + lows[dim]; });
}

bool isShapeOp(Operation *op) {
  return isa<sparse_tensor::ConcatenateOp, tensor::CollapseShapeOp,
             tensor::ConcatOp, tensor::ExpandShapeOp, tensor::ExtractSliceOp,
             tensor::PadOp, tensor::ReshapeOp>(op);
}

void raiseSparseShapeOp(Operation *op) {
  if (!isShapeOp(op) ||
      !(hasSparseValues(op) || isa<sparse_tensor::ConcatenateOp>(op)))
    return;
  checkPreconditions(op);
  Emitter b(op);
  Type type = op->getResult(0).getType();
  Value result =
      TypeSwitch<Operation *, Value>(op)
          .Case([&](sparse_tensor::ConcatenateOp concat) {
            return concatenate(b, concat.getInputs(), concat.getDimension(),
                               isSparse(type));
          })
          .Case([&](tensor::ConcatOp concat) {
            return concatenate(b, concat.getInputs(), concat.getDim(),
                               isSparse(type));
          })
          .Case([&](tensor::ExtractSliceOp cut) { return slice(b, cut); })
          .Case([&](tensor::PadOp padding) { return pad(b, padding); })
          .Default([&](Operation *) {
            return reshape(b, op->getOperand(0), getReshapedSizes(b, op),
                           isSparse(type));
          });
  replaceOp(op, buildConversion(b, result, type));
}

} // namespace sgrad
