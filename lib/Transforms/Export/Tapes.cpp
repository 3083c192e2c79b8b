//===- Tapes.cpp - A tape as a stack of bytes -----------------------------===//
//
// A loop's trip count, and the sizes of what it saves, may be known only as it
// runs. So a tape is one buffer that doubles, and each tensor in it is followed
// by its dynamic sizes.
//
//===----------------------------------------------------------------------===//

#include "Export.h"
#include "Loops.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace sgrad {
namespace {

class Stack {
public:
  Stack(Emitter &b, ValueRange parts)
      : b(b), bytes(parts[0]), top(b.wrap(parts[1])) {}

  void push(ValueRange values);
  Values pop(TypeRange types);
  Values getParts(Expr length) {
    return {bytes, b.materialize(top), b.materialize(length)};
  }

private:
  Expr getBytes(Exprs sizes, Type element);
  Value view(Exprs sizes, Type element);
  Value advance(Exprs sizes, Type element);
  Value retreat(Exprs sizes, Type element);
  void pushScalar(Value scalar);
  Value popScalar(Type type);

  Emitter &b;
  Value bytes;
  Expr top;
};

} // namespace

static Value allocateBytes(Emitter &b, Expr count) {
  return memref::AllocOp::create(
      b, MemRefType::get(ShapedType::kDynamic, b.getI8Type()),
      b.materialize(count, b.getIndexType()));
}

static Value takePrefix(Emitter &b, Value bytes, Expr count) {
  return memref::ViewOp::create(b, bytes.getType(), bytes, b.materialize(0),
                                b.materializeIndices(count));
}

/// Rounded up, so that the next value is aligned.
Expr Stack::getBytes(Exprs sizes, Type element) {
  return ceilDiv(product(sizes) * llvm::divideCeil(getBitWidth(element), 8),
                 8) *
         8;
}

Value Stack::view(Exprs sizes, Type element) {
  auto dynamic =
      llvm::filter_to_vector(sizes, [](Expr size) { return size.getValue(); });
  Values operands = b.materializeIndices(dynamic);
  return memref::ViewOp::create(b,
                                MemRefType::get(getStaticShape(sizes), element),
                                bytes, b.materialize(top), operands);
}

/// Makes room for one more value, and returns its place.
Value Stack::advance(Exprs sizes, Type element) {
  Expr end = top + getBytes(sizes, element);
  // Older versions of the tape may still be read, so their bytes are not freed.
  bytes = buildIf(b, end > b.getSize(bytes, 0), bytes, [&] {
    Value larger = allocateBytes(b, 2 * end);
    Value used = takePrefix(b, bytes, top);
    memref::CopyOp::create(b, used, takePrefix(b, larger, top));
    return larger;
  });
  Value place = view(sizes, element);
  top = end;
  return place;
}

Value Stack::retreat(Exprs sizes, Type element) {
  top = top - getBytes(sizes, element);
  return view(sizes, element);
}

void Stack::pushScalar(Value scalar) {
  memref::StoreOp::create(b, scalar, advance({}, scalar.getType()));
}

Value Stack::popScalar(Type type) {
  return memref::LoadOp::create(b, retreat({}, type));
}

void Stack::push(ValueRange values) {
  for (auto [i, value] : llvm::enumerate(values)) {
    auto type = dyn_cast<ShapedType>(value.getType());
    if (!type) {
      pushScalar(value);
      continue;
    }
    // The bytes of an inner tape come before the count of those in use.
    if (isa<MemRefType>(type)) {
      Expr used = b.wrap(values[i + 1]);
      Value source = takePrefix(b, value, used);
      memref::CopyOp::create(b, source, advance(used, b.getI8Type()));
      continue;
    }
    Sizes sizes;
    for (auto [dim, size] : llvm::enumerate(type.getShape()))
      sizes.push_back(ShapedType::isStatic(size)
                          ? size
                          : b.wrap(b.materialize(b.getSize(value, dim))));
    bufferization::MaterializeInDestinationOp::create(
        b, Type(), value, advance(sizes, type.getElementType()),
        /*restrict=*/false, /*writable=*/true);
    for (Expr size : sizes)
      if (size.getValue())
        pushScalar(size.getValue());
  }
}

Values Stack::pop(TypeRange types) {
  Values values(types.size());
  for (size_t i = types.size(); i-- > 0;) {
    auto type = dyn_cast<ShapedType>(types[i]);
    if (!type) {
      values[i] = popScalar(types[i]);
    } else if (isa<MemRefType>(type)) {
      values[i] = retreat(b.wrap(values[i + 1]), b.getI8Type());
    } else {
      Sizes sizes(type.getShape());
      for (size_t dim = sizes.size(); dim-- > 0;)
        if (type.isDynamicDim(dim))
          sizes[dim] = b.wrap(popScalar(b.getIndexType()));
      values[i] = adoptBuffer(b, retreat(sizes, type.getElementType()));
    }
  }
  return values;
}

std::optional<Values> lowerTapeOp(Emitter &b, Operation *op,
                                  ValueRange operands, TypeRange types) {
  if (isa<rt::EmptyTapeOp>(op))
    return Values{allocateBytes(b, 0), b.materialize(0), b.materialize(0)};
  if (isa<rt::TapeLengthOp>(op))
    return Values{operands[2]};
  if (!isa<rt::PopOp, rt::PushOp>(op))
    return std::nullopt;
  Stack stack(b, operands);
  Expr length = b.wrap(operands[2]);
  if (isa<rt::PushOp>(op)) {
    stack.push(operands.drop_front(3));
    return stack.getParts(length + 1);
  }
  Values popped = stack.pop(types.drop_front(3));
  Values results = stack.getParts(length - 1);
  results.append(popped);
  return results;
}

} // namespace sgrad
