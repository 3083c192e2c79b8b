//===- FlatBuffer.cpp - A memref as one row -------------------------------===//

#include "FlatBuffer.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace sgrad {

Expr countPoints(Exprs sizes) {
  Expr total = 1;
  for (Expr size : sizes)
    total = total * size;
  return total;
}

FlatBuffer::FlatBuffer(Emitter &b, Value memref) {
  auto type = cast<MemRefType>(memref.getType());
  if (type.getLayout().isIdentity()) {
    Sizes sizes = b.getSizes(memref);
    for (size_t dim : llvm::seq(sizes.size()))
      strides.push_back(countPoints(Exprs(sizes).drop_front(dim + 1)));
  } else {
    auto metadata = memref::ExtractStridedMetadataOp::create(b, memref);
    auto [staticStrides, staticOffset] = type.getStridesAndOffset();
    auto pick = [&](int64_t known, Value dynamic) {
      return ShapedType::isStatic(known) ? Expr(known) : b.wrap(dynamic);
    };
    offset = pick(staticOffset, metadata.getOffset());
    for (auto [known, dynamic] :
         llvm::zip_equal(staticStrides, metadata.getStrides()))
      strides.push_back(pick(known, dynamic));
  }
  row = flatten(b, memref);
}

Value FlatBuffer::flatten(Emitter &b, Value memref) {
  // The row's length is never looked at.
  return memref::ReinterpretCastOp::create(
      b, MemRefType::get(ShapedType::kDynamic, getElementType(memref)), memref,
      b.getIndexAttr(0), OpFoldResult(b.materialize(INT64_MAX)),
      OpFoldResult(b.getIndexAttr(1)));
}

Value FlatBuffer::getPosition(Emitter &b, Exprs indices) const {
  Expr position = offset;
  for (auto [index, stride] : llvm::zip_equal(indices, strides))
    if (!index.is(0))
      position = position + index * stride;
  return b.materialize(position, b.getIndexType());
}

Value FlatBuffer::load(Emitter &b, Exprs indices) const {
  return memref::LoadOp::create(b, row, getPosition(b, indices));
}

void FlatBuffer::store(Emitter &b, Exprs indices, Value value) const {
  memref::StoreOp::create(b, value, row, getPosition(b, indices));
}

} // namespace sgrad
