//===- Tapes.cpp - A tape as a stack of bytes -----------------------------===//
//
// A loop's trip count, and the sizes of what it saves, may be known only as it
// runs. So a tape is one buffer that doubles, and each tensor in it is followed
// by its sizes.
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
  void reserve(Expr count);
  Value retreat(Exprs sizes, Type element);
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

void Stack::reserve(Expr count) {
  // Older versions of the tape may still be read, so their bytes are not freed.
  bytes = buildIf(b, count > b.getSize(bytes, 0), bytes, [&] {
    Value larger = allocateBytes(b, 2 * count);
    Value used = takePrefix(b, bytes, top);
    memref::CopyOp::create(b, used, takePrefix(b, larger, top));
    return larger;
  });
}

Value Stack::retreat(Exprs sizes, Type element) {
  top = top - getBytes(sizes, element);
  return view(sizes, element);
}

Value Stack::popScalar(Type type) {
  return memref::LoadOp::create(b, retreat({}, type));
}

void Stack::push(ValueRange values) {
  SmallVector<std::pair<Value, Sizes>> items;
  for (auto [i, value] : llvm::enumerate(values)) {
    if (isa<MemRefType>(value.getType())) {
      // The bytes of an inner tape come before the count of those in use.
      Expr used = b.wrap(values[i + 1]);
      items.push_back({takePrefix(b, value, used), {used}});
      continue;
    }
    Sizes sizes =
        isa<TensorType>(value.getType()) ? b.getSizes(value) : Sizes();
    items.push_back({value, sizes});
    for (Value size : b.materializeIndices(sizes))
      items.push_back({size, {}});
  }
  Expr end = top;
  for (const auto &[value, sizes] : items)
    end = end + getBytes(sizes, getElementType(value));
  reserve(end);

  for (const auto &[value, sizes] : items) {
    Value place = view(sizes, getElementType(value));
    top = top + getBytes(sizes, getElementType(value));
    if (isa<MemRefType>(value.getType()))
      memref::CopyOp::create(b, value, place);
    else if (isa<TensorType>(value.getType()))
      bufferization::MaterializeInDestinationOp::create(
          b, Type(), value, place, /*restrict=*/false, /*writable=*/true);
    else
      memref::StoreOp::create(b, value, place);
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
      for (size_t dim = sizes.size(); dim-- > 0;) {
        Value stored = popScalar(b.getIndexType());
        if (type.isDynamicDim(dim))
          sizes[dim] = b.wrap(stored);
      }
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
