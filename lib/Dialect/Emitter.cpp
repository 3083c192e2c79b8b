//===- Emitter.cpp - Scalars, sizes and whole-tensor operations -----------===//

#include "SparseGrad/Dialect/Emitter.h"
#include "SparseGrad/Dialect/Rt/EdgeOps.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"
#include "SparseGrad/Dialect/ShapeRule.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/Format.h"

using namespace mlir;

namespace sgrad {

SmallVector<int64_t> getStaticShape(Exprs sizes) {
  // A negative size is left for its run-time check to report.
  return llvm::map_to_vector(sizes, [](Expr size) {
    int64_t value = size.getInteger().value_or(-1);
    return value < 0 ? ShapedType::kDynamic : value;
  });
}

RankedTensorType getTensorType(Exprs sizes, Type element) {
  return RankedTensorType::get(getStaticShape(sizes), element);
}

Type getElementType(Value value) { return getElementTypeOrSelf(value); }

bool isHalf(Type type) {
  return isa<Float16Type, BFloat16Type>(getElementTypeOrSelf(type));
}

unsigned getBitWidth(Type scalar) {
  return scalar.isIndex() ? 64 : scalar.getIntOrFloatBitWidth();
}

static constexpr StringLiteral kKindNames[] = {"sum", "max", "min", "prod"};

StringRef getKindName(Combiner combiner) { return kKindNames[int(combiner)]; }

Combiner getCombinerOfKind(StringRef kind) {
  SGRAD_ASSERT(llvm::is_contained(kKindNames, kind));
  return Combiner(llvm::find(kKindNames, kind) - kKindNames);
}

bool isTensorElementwise(Operation *op) {
  // With a scalar condition, a select picks a whole tensor.
  return op && OpTrait::hasElementwiseMappableTraits(op) &&
         isa<TensorType>(op->getOperand(0).getType());
}

SmallVector<int64_t> getMatrixTransposition(int64_t rank) {
  auto order = llvm::to_vector(llvm::seq(rank));
  std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

std::string formatMessage(StringRef text, Exprs numbers, Sizes *dynamic) {
  std::string message;
  llvm::raw_string_ostream out(message);
  for (Expr number : numbers) {
    auto [before, after] = text.split("{}");
    out << before;
    text = after;
    if (std::optional<int64_t> integer = number.getInteger())
      out << *integer;
    else if (std::optional<double> real = number.getNumber())
      out << llvm::format("%g", *real);
    else
      out << (dynamic ? "{}" : "?");
    if (dynamic && !number.getNumber())
      dynamic->push_back(number);
  }
  out << text;
  return message;
}

//===----------------------------------------------------------------------===//
// Scalars and sizes
//===----------------------------------------------------------------------===//

Sizes Emitter::wrap(ValueRange values) {
  Sizes exprs;
  for (Value value : values)
    exprs.push_back(wrap(value));
  return exprs;
}

Expr Emitter::wrapMixed(OpFoldResult mixed) {
  std::optional<int64_t> constant = getConstantIntValue(mixed);
  return constant ? Expr(*constant) : wrap(mlir::cast<Value>(mixed));
}

Value Emitter::materialize(Expr expr, Type type) {
  SGRAD_ASSERT(!expr.isUnknown() && "only the verifier has unknown sizes");
  if (Value value = expr.getValue()) {
    if (!type || type == value.getType())
      return value;
    return materialize(convert(*this, expr, type), type);
  }
  if (!type && expr.getInteger())
    type = expr.isBoolean() ? Type(getI1Type()) : getIndexType();
  if (!type)
    type = getF64Type();
  SGRAD_ASSERT((type.isFloat() || expr.getInteger()) &&
               "would lose a fraction");
  TypedAttr constant;
  if (type.isFloat())
    constant = getFloatAttr(type, *expr.getNumber());
  else
    constant = getIntegerAttr(type, *expr.getInteger());
  return arith::ConstantOp::create(*this, constant);
}

Values Emitter::materializeIndices(Exprs exprs) {
  Values values;
  for (Expr expr : exprs)
    values.push_back(materialize(expr, getIndexType()));
  return values;
}

SmallVector<OpFoldResult> Emitter::getMixed(Exprs exprs) {
  SmallVector<OpFoldResult> mixed;
  for (auto [expr, size] : llvm::zip_equal(exprs, getStaticShape(exprs))) {
    if (ShapedType::isDynamic(size))
      mixed.push_back(materialize(expr, getIndexType()));
    else
      mixed.push_back(getIndexAttr(size));
  }
  return mixed;
}

/// The operand that has the size `dim` of `tensor`, or null.
static Value getSizeOperand(Value tensor, int64_t dim) {
  Operation *op = tensor.getDefiningOp();
  if (auto scatter = dyn_cast_if_present<rt::ScatterOp>(op))
    return dim == scatter.getAxis() ? Value() : scatter.getUpdates();
  if (auto gemm = dyn_cast_if_present<rt::GemmOp>(op)) {
    if (dim == getRank(tensor) - 1)
      return gemm.getTransposeRhs() ? Value() : gemm.getRhs();
    return gemm.getTransposeLhs() ? Value() : gemm.getLhs();
  }
  if (isa_and_present<rt::PolynomialOp>(op))
    return dim == 0 ? op->getOperand(0) : Value();
  if (auto filled = dyn_cast_if_present<DestinationStyleOpInterface>(op))
    return filled.getTiedOpOperand(cast<OpResult>(tensor))->get();
  auto castOp = dyn_cast_if_present<tensor::CastOp>(op);
  if (isTensorElementwise(op) || isa_and_present<rt::OverwriteOp>(op) ||
      (castOp && castOp.getSource().getType().hasRank()))
    return op->getOperand(0);
  return {};
}

Value Emitter::findSizeSource(Value tensor, int64_t dim) {
  constexpr int kMaxSteps = 64;
  for (int step = 0; step < kMaxSteps; ++step) {
    Value operand = getSizeOperand(tensor, dim);
    if (!operand || !mlir::cast<ShapedType>(tensor.getType()).isDynamicDim(dim))
      return tensor;
    tensor = operand;
  }
  return {};
}

bool Emitter::passesSizesOn(Operation *op) {
  return isTensorElementwise(op) ||
         isa_and_present<tensor::EmptyOp, rt::ViewOp, rt::GemmOp, rt::ScatterOp,
                         rt::OverwriteOp, rt::PolynomialOp,
                         DestinationStyleOpInterface, rt::DisassembleOp>(op);
}

// Looks through whatever only passes a size on, so that asking for the size of
// a tensor does not keep its computation alive.
Expr Emitter::getSize(Value shaped, int64_t dim) {
  auto type = mlir::cast<ShapedType>(shaped.getType());
  if (dim < 0)
    dim += type.getRank();
  if (!type.isDynamicDim(dim))
    return type.getDimSize(dim);
  if (isa<MemRefType>(type))
    return wrap(createOrFold<memref::DimOp>(shaped, dim));

  if (Value source = findSizeSource(shaped, dim); source && source != shaped)
    return getSize(source, dim);
  Operation *op = shaped.getDefiningOp();
  if (auto emptyOp = dyn_cast_if_present<tensor::EmptyOp>(op))
    return wrap(emptyOp.getDynamicSize(dim));
  if (auto viewOp = dyn_cast_if_present<rt::ViewOp>(op))
    return wrap(viewOp.getSizes()[dim]);
  if (auto edges = dyn_cast_if_present<rt::EdgesOp>(op))
    return wrap(
        edges.describeResults()[mlir::cast<OpResult>(shaped).getResultNumber()]
            .dynamicSizes[type.getDynamicDimIndex(dim)]);
  if (auto scatter = dyn_cast_if_present<rt::ScatterOp>(op);
      scatter && dim == scatter.getAxis())
    return wrap(scatter.getSize());
  if (auto gemm = dyn_cast_if_present<rt::GemmOp>(op)) {
    bool isColumns = dim == type.getRank() - 1;
    if (isColumns)
      return getSize(gemm.getRhs(), dim - gemm.getTransposeRhs());
    return getSize(gemm.getLhs(),
                   dim + (gemm.getTransposeLhs() && dim == type.getRank() - 2));
  }
  if (auto parts = dyn_cast_if_present<rt::DisassembleOp>(op)) {
    if (dim == 0)
      return wrap(
          rt::NumEntriesOp::create(*this, getIndexType(), parts.getPattern()));
    return getSize(parts.getX(), dim - type.getRank());
  }
  return wrap(createOrFold<tensor::DimOp>(shaped, dim));
}

Sizes Emitter::getSizes(Value shaped) {
  Sizes sizes;
  for (int64_t dim : llvm::seq(getRank(shaped)))
    sizes.push_back(getSize(shaped, dim));
  return sizes;
}

void Emitter::check(Expr condition, const Twine &message, Exprs numbers) {
  if (condition.is(true))
    return;
  Sizes dynamic;
  std::string text = formatMessage(message.str(), numbers, &dynamic);
  Values operands = materializeIndices(dynamic);
  rt::CheckOp::create(*this, materialize(condition), operands, text);
}

void Emitter::checkIndices(Value indices, StringRef what, Expr size,
                           int64_t low, std::optional<int64_t> exempt) {
  Type f64 = getF64Type();
  Values bounds{materialize(low, f64), materialize(size - 1, f64),
                materialize(exempt ? Expr(*exempt) : Expr(NAN), f64)};
  rt::CheckRangeOp::create(
      *this, indices, bounds[0], bounds[1], bounds[2], materializeIndices(size),
      (what + " {} is outside [" + Twine(low) + ", {})").str());
}

//===----------------------------------------------------------------------===//
// Whole tensors
//===----------------------------------------------------------------------===//

Value Emitter::empty(Exprs sizes, Type element) {
  return tensor::EmptyOp::create(*this, getMixed(sizes), element);
}

Value Emitter::fill(Exprs sizes, Type element, Expr value) {
  Value scalar = materialize(value, element);
  return generate(sizes, [&](Exprs) { return wrap(scalar); });
}

Value Emitter::cast(Value value, Type type) {
  if (value.getType() == type)
    return value;
  return tensor::CastOp::create(*this, type, value);
}

Value Emitter::view(Value tensor, Exprs sizes) {
  return createOrFold<rt::ViewOp>(getTensorType(sizes, getElementType(tensor)),
                                  tensor, materializeIndices(sizes));
}

Value Emitter::transpose(Value tensor, ArrayRef<int64_t> order) {
  if (isIdentityPermutation(order))
    return tensor;
  SmallVector<int64_t> inverse = invertPermutationVector(order);
  return generate(
      applyPermutation(Exprs(getSizes(tensor)), order),
      [&](Exprs i) { return at(tensor, applyPermutation(i, inverse)); });
}

Value Emitter::transposeMatrix(Value tensor) {
  return transpose(tensor, getMatrixTransposition(getRank(tensor)));
}

Value Emitter::slice(Value tensor, int64_t dim, Expr begin, Expr size,
                     int64_t step) {
  Sizes sizes = getSizes(tensor);
  Sizes offsets(sizes.size(), 0), steps(sizes.size(), 1);
  bool startsAtEnd =
      begin.getInteger() && begin.getInteger() == sizes[dim].getInteger();
  offsets[dim] = begin;
  sizes[dim] = size;
  steps[dim] = step;
  // The verifier refuses an empty slice that starts at the end.
  if (startsAtEnd || product(sizes).is(0))
    return empty(sizes, getElementType(tensor));
  SmallVector<OpFoldResult> mixedOffsets = getMixed(offsets);
  SmallVector<OpFoldResult> mixedSizes = getMixed(sizes);
  return tensor::ExtractSliceOp::create(*this, tensor, mixedOffsets, mixedSizes,
                                        getMixed(steps));
}

Value Emitter::concat(ValueRange parts, int64_t dim) {
  Sizes sizes = getSizes(parts.front());
  for (Value part : parts.drop_front())
    sizes[dim] = sizes[dim] + getSize(part, dim);
  Value result = empty(sizes, getElementType(parts.front()));
  if (llvm::is_contained(getStaticShape(sizes), 0))
    return result;
  Sizes offsets(sizes.size(), 0), steps(sizes.size(), 1);
  for (Value part : parts) {
    Sizes partSizes = getSizes(part);
    if (!llvm::is_contained(getStaticShape(partSizes), 0)) {
      part = cast(part, getTensorType(partSizes, getElementType(part)));
      SmallVector<OpFoldResult> mixedOffsets = getMixed(offsets);
      result =
          tensor::InsertSliceOp::create(*this, part, result, mixedOffsets,
                                        getMixed(partSizes), getMixed(steps));
    }
    offsets[dim] = offsets[dim] + partSizes[dim];
  }
  return result;
}

static RankedTensorType resize(Value tensor, int64_t axis, int64_t size) {
  auto type = cast<RankedTensorType>(tensor.getType());
  SmallVector<int64_t> shape(type.getShape());
  shape[axis] = size;
  return type.clone(shape);
}

Value Emitter::take(Value tensor, Value indices, int64_t axis, bool guarded) {
  int64_t count = mlir::cast<ShapedType>(indices.getType()).getDimSize(0);
  return rt::TakeOp::create(*this, resize(tensor, axis, count), tensor, indices,
                            axis, guarded);
}

Value Emitter::scatter(Value indices, Value updates, Expr size, int64_t axis,
                       Combiner combiner) {
  RankedTensorType scattered = resize(updates, axis, getStaticShape(size)[0]);
  return rt::ScatterOp::create(*this, scattered, indices, updates,
                               materialize(size), axis, getKindName(combiner));
}

Value Emitter::infer(StringRef name, ValueRange operands,
                     ArrayRef<NamedAttribute> attrs) {
  OperationState state(getLoc(), name, operands, {}, attrs);
  // After an error any type will do, since verification stops the pipeline.
  SmallVector<Type, 1> types;
  if (failed(ShapeRule::inferResultTypes(state, types)))
    types = {operands.front().getType()};
  state.addTypes(types);
  return OpBuilder::create(state)->getResult(0);
}

} // namespace sgrad
