//===- SinkMasks.cpp - Computes at a mask's entries only ------------------===//
//
// `mask_as(exp(x + y), mask)` reads a dense expression at few places. Starting
// from the mask, this pass rebuilds each op of the expression on tensors that
// have a row for each of the mask's entries. Where an op has no such form, the
// internal `sgrad.sample` picks the entries out of its dense result.
//
//===----------------------------------------------------------------------===//

#include "SinkMasks.h"
#include "Lower/Halves.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Ops/ArithmeticOps.h"
#include "SparseGrad/Dialect/Ops/LossOps.h"
#include "SparseGrad/Dialect/Ops/ProductOps.h"
#include "SparseGrad/Dialect/Ops/ProgramOps.h"
#include "SparseGrad/Dialect/Ops/ReductionOps.h"
#include "SparseGrad/Dialect/Ops/ShapeOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/ProgramStack.h"
#include "llvm/Support/SaveAndRestore.h"

#include <map>

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_SINKMASKSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

namespace {

/// Where a tensor's dimensions lie in a broadcast of `rank` dimensions, whose
/// leading ones are a mask's sparse dimensions; see `sgrad.sample`.
struct Placement {
  SmallVector<int64_t> dims;
  int64_t rank;
  /// A bit for each sparse dimension along which a user of the tensor has size
  /// 1, and is broadcast to the mask's size.
  unsigned stretched = 0;

  bool isStretched(int64_t dim) const {
    return dim < 32 && stretched >> dim & 1;
  }

  /// The placement of an operand that broadcasts to this one.
  Placement getTrailing(Value operand) const {
    return {llvm::to_vector(ArrayRef(dims).take_back(getRank(operand))), rank,
            stretched};
  }
};

/// Builds the values that dense expressions have at one mask's entries.
class Sampler {
public:
  Sampler(Emitter &b, Value mask)
      : b(b), mask(mask), sparseRank(getSparseRank(mask.getType())) {}

  /// Null unless `x` has a cheaper form than computing all of it.
  Value sink(Value x, Placement placement);

private:
  Value sample(Value x, const Placement &placement);
  RankedTensorType getSampledType(Value x, const Placement &placement) const;
  bool spansMask(Value x, const Placement &placement) const;
  unsigned getStretched(Value x, const Placement &placement) const;
  Value declareUnitSizes(Value x, const Placement &placement);
  Value stretchBatches(Value factor, const Placement &placement);
  Value castTo(Value x, Type element);

  Value sinkPointwise(Operation *op, const Placement &placement);
  Value sinkProduct(Value lhs, Value rhs, Type element,
                    const Placement &placement);
  Value sinkSparseProduct(Value lhs, Value rhs, Type element,
                          const Placement &placement);
  Value sinkSparse(Value x, const Placement &placement);
  template <typename Op>
  Value sinkReduction(Op op, const Placement &placement);
  Value sinkAddmm(AddmmOp op, const Placement &placement);

  Emitter &b;
  Value mask;
  int64_t sparseRank;
  unsigned depth = 0;
  std::map<std::tuple<void *, SmallVector<int64_t>, int64_t, unsigned>, Value>
      samples;
};

} // namespace

RankedTensorType Sampler::getSampledType(Value x,
                                         const Placement &placement) const {
  SmallVector<int64_t> shape(placement.rank - sparseRank + 1, 1);
  shape[0] = ShapedType::kDynamic;
  for (auto [dim, size] : llvm::zip_equal(
           placement.dims, cast<ShapedType>(x.getType()).getShape()))
    if (dim >= sparseRank)
      shape[dim - sparseRank + 1] = size;
  return RankedTensorType::get(shape, getElementType(x));
}

/// A tensor that is constant along a sparse dimension is no larger than a row
/// or a column, so it is computed whole.
bool Sampler::spansMask(Value x, const Placement &placement) const {
  int64_t spanned = 0;
  for (auto [dim, size] : llvm::zip_equal(
           placement.dims, cast<ShapedType>(x.getType()).getShape()))
    spanned += dim < sparseRank && size != 1;
  return spanned >= std::min<int64_t>(sparseRank, 2);
}

unsigned Sampler::getStretched(Value x, const Placement &placement) const {
  unsigned stretched = placement.stretched;
  for (auto [dim, size] : llvm::zip_equal(
           placement.dims, cast<ShapedType>(x.getType()).getShape()))
    if (dim < sparseRank && size == 1 &&
        cast<ShapedType>(mask.getType()).getDimSize(dim) != 1)
      stretched |= 1u << dim;
  return stretched;
}

/// A result may be declared with size 1 where its operand's size is dynamic.
/// The operand then stretches too, which only a static 1 does.
Value Sampler::declareUnitSizes(Value x, const Placement &placement) {
  auto type = cast<RankedTensorType>(x.getType());
  SmallVector<int64_t> shape(type.getShape());
  for (auto [dim, size] : llvm::zip_equal(placement.dims, shape))
    if (placement.isStretched(dim) && ShapedType::isDynamic(size))
      size = 1;
  return b.cast(x, type.clone(shape));
}

Value Sampler::sample(Value x, const Placement &placement) {
  Value &sampled = samples[{x.getAsOpaquePointer(), placement.dims,
                            placement.rank, placement.stretched}];
  if (sampled)
    return sampled;
  if (isSparse(x)) {
    sampled = sinkSparse(x, placement);
    x = sampled ? x : declareUnitSizes(b.infer<ToDenseOp>(x), placement);
  } else {
    x = declareUnitSizes(x, placement);
    // A chain of ops may be longer than any one stack is deep.
    constexpr unsigned kLevelsPerStack = 256, kStackBytes = 4 << 20;
    llvm::SaveAndRestore deeper(depth, depth + 1);
    auto descend = [&] { sampled = sink(x, placement); };
    if (depth % kLevelsPerStack == 0)
      llvm::runOnNewStack(kStackBytes, descend);
    else
      descend();
  }
  if (!sampled)
    sampled = SampleOp::create(b, getSampledType(x, placement), x, mask,
                               placement.dims);
  return sampled = b.cast(sampled, getSampledType(x, placement));
}

Value Sampler::sinkPointwise(Operation *op, const Placement &placement) {
  Values operands;
  for (Value operand : op->getOperands())
    operands.push_back(isa<TensorType>(operand.getType())
                           ? sample(operand, placement.getTrailing(operand))
                           : operand);
  RankedTensorType type = getSampledType(op->getResult(0), placement);
  if (isa<BiasAddOp>(op))
    return AddOp::create(b, op->getLoc(), type, operands[0], operands[1]);
  return clone(b, op, type, operands)->getResult(0);
}

/// `masked_matmul` does not broadcast, so each batch gets a copy of the factor.
Value Sampler::stretchBatches(Value factor, const Placement &placement) {
  if (!placement.stretched)
    return factor;
  Sizes sizes = b.getSizes(factor);
  for (int64_t dim : llvm::seq(sparseRank - 2))
    if (placement.isStretched(dim))
      sizes[dim] = b.getSize(mask, dim);
  return b.generate(sizes, [&](Exprs i) {
    Sizes indices(i);
    for (auto [dim, index] : llvm::enumerate(indices))
      index = placement.isStretched(dim) ? 0 : index;
    return b.at(factor, indices);
  });
}

Value Sampler::castTo(Value x, Type element) {
  return b.createOrFold<CastOp>(cast<ShapedType>(x.getType()).clone(element), x,
                                /*maySkip=*/true);
}

/// The product is rounded once, to `element`.
Value Sampler::sinkProduct(Value lhs, Value rhs, Type element,
                           const Placement &placement) {
  if (sparseRank < 2 || placement.rank != sparseRank ||
      getRank(mask) != sparseRank || getRank(lhs) != sparseRank ||
      getRank(rhs) != sparseRank || !getElementType(lhs).isFloat())
    return {};
  // A product with one row or one column is small enough to compute whole.
  if (placement.isStretched(sparseRank - 2) ||
      placement.isStretched(sparseRank - 1))
    return {};
  if (isSparse(lhs) || isSparse(rhs))
    return sinkSparseProduct(lhs, rhs, element, placement);
  SmallVector<int64_t> swap = getMatrixTransposition(sparseRank);
  if (placement.dims == swap) {
    NamedAttribute perm = b.getNamedAttr("perm", b.getDenseI64ArrayAttr(swap));
    std::swap(lhs, rhs);
    lhs = b.infer<TransposeOp>(lhs, perm);
    rhs = b.infer<TransposeOp>(rhs, perm);
  } else if (!isIdentityPermutation(placement.dims)) {
    return {};
  }
  lhs = castTo(stretchBatches(lhs, placement), element);
  rhs = castTo(stretchBatches(rhs, placement), element);
  return b.infer<ValuesOp>(
      b.infer<MaskedMatmulOp>({lhs, rhs, castTo(mask, element)}));
}

/// A (U V) is (A U) V, whose factors are as narrow as U and V. Terms of U V may
/// cancel, and would now be rounded first, so this is computed in f64.
Value Sampler::sinkSparseProduct(Value lhs, Value rhs, Type element,
                                 const Placement &placement) {
  auto inner = (isSparse(lhs) ? rhs : lhs).getDefiningOp<MatmulOp>();
  auto isDenseMatrix = [](Value x) { return !isSparse(x) && getRank(x) == 2; };
  if (!inner || sparseRank != 2 ||
      !llvm::all_of(inner->getOperands(), isDenseMatrix))
    return {};
  Type f64 = b.getF64Type();
  auto multiply = [&](Value x, Value y) {
    return b.infer<MatmulOp>({castTo(x, f64), castTo(y, f64)});
  };
  Value u = inner.getA(), v = inner.getB();
  Value product = isSparse(lhs)
                      ? sinkProduct(multiply(lhs, u), v, f64, placement)
                      : sinkProduct(u, multiply(v, rhs), f64, placement);
  return product ? castTo(product, element) : product;
}

Value Sampler::sinkSparse(Value x, const Placement &placement) {
  // `mask_as` does not broadcast, along sparse dimensions or within a block.
  auto stretchesInBlock = [&](int64_t dim) {
    return cast<ShapedType>(x.getType()).getDimSize(dim) == 1 &&
           cast<ShapedType>(mask.getType()).getDimSize(dim) != 1;
  };
  if (getRank(x) != placement.rank || getRank(mask) != placement.rank ||
      !isIdentityPermutation(placement.dims) || getStretched(x, placement) ||
      getElementType(x) != getElementType(mask) ||
      failed(verifyCompatibleShape(x.getType(), mask.getType())) ||
      llvm::any_of(llvm::seq(sparseRank, placement.rank), stretchesInBlock))
    return {};
  return b.infer<ValuesOp>(
      MaskAsOp::create(b, mask.getType(), x, mask).getResult());
}

/// The reduced dimensions become trailing dimensions of the broadcast.
template <typename Op>
Value Sampler::sinkReduction(Op op, const Placement &placement) {
  if (isSparse(op.getX()) || !op.getDims() || op.getKeepDims())
    return {};
  Placement inner{{}, placement.rank, placement.stretched};
  SmallVector<int64_t> reduced;
  ArrayRef<int64_t> kept = placement.dims;
  int64_t rank = getRank(op.getX());
  for (int64_t dim : llvm::seq(rank)) {
    if (!llvm::is_contained(*op.getDims(), dim) &&
        !llvm::is_contained(*op.getDims(), dim - rank)) {
      inner.dims.push_back(kept.consume_front());
      continue;
    }
    reduced.push_back(inner.rank - sparseRank + 1);
    inner.dims.push_back(inner.rank++);
  }
  return Op::create(b, op.getLoc(), getSampledType(op, placement),
                    sample(op.getX(), inner), b.getDenseI64ArrayAttr(reduced));
}

/// The product may cancel the input, so a half type holds only their sum.
Value Sampler::sinkAddmm(AddmmOp op, const Placement &placement) {
  Type narrow = getElementType(op), wide = getWideType(narrow);
  auto scale = [&](Value x, double factor) {
    auto constant = DenseElementsAttr::get(RankedTensorType::get({}, wide),
                                           b.getFloatAttr(wide, factor));
    return b.infer<MulOp>(
        {castTo(x, wide), arith::ConstantOp::create(b, constant)});
  };
  Value result = sinkProduct(op.getX(), op.getY(), wide, placement);
  if (!result)
    return {};
  result = scale(result, op.getAlpha());
  if (op.getBeta() != 0) {
    Value input = sample(op.getInput(), placement.getTrailing(op.getInput()));
    result = b.infer<AddOp>({scale(input, op.getBeta()), result});
  }
  return castTo(result, narrow);
}

Value Sampler::sink(Value x, Placement placement) {
  Operation *op = x.getDefiningOp();
  if (!op || !spansMask(x, placement))
    return {};
  placement.stretched = getStretched(x, placement);
  auto type = cast<RankedTensorType>(x.getType());
  Type element = type.getElementType();
  auto hasShapeOfResult = [&](Value source) {
    return cast<ShapedType>(source.getType()).getShape() == type.getShape();
  };

  if (op->hasTrait<Pointwise>() || isTensorElementwise(op) ||
      isa<StopGradientOp>(op))
    return sinkPointwise(op, placement);
  // With a rank, a loss is not reduced.
  if (isa<L1LossOp, MseLossOp, SmoothL1LossOp, SoftMarginLossOp>(op))
    return sinkPointwise(op, placement);
  if (auto product = dyn_cast<MatmulOp>(op))
    return sinkProduct(product.getA(), product.getB(), element, placement);
  if (auto addmm = dyn_cast<AddmmOp>(op))
    return sinkAddmm(addmm, placement);
  if (auto sum = dyn_cast<SumOp>(op))
    return sinkReduction(sum, placement);
  if (auto mean = dyn_cast<MeanOp>(op))
    return sinkReduction(mean, placement);
  if (auto densified = dyn_cast<ToDenseOp>(op))
    return sinkSparse(densified.getX(), placement);

  if (auto transpose = dyn_cast<TransposeOp>(op))
    return sample(
        transpose.getX(),
        {applyPermutation(placement.dims,
                          invertPermutationVector(transpose.getPermutation())),
         placement.rank, placement.stretched});
  if (auto castOp = dyn_cast<tensor::CastOp>(op)) {
    // A 1 that was made dynamic must not come to stretch.
    Value source = castOp.getSource();
    if (hasShapeOfResult(source) ||
        (!llvm::is_contained(type.getShape(), 1) &&
         !llvm::is_contained(cast<ShapedType>(source.getType()).getShape(), 1)))
      return sample(source, placement);
  }

  // What is constant along a dimension is sampled without that dimension.
  Placement narrowed{{}, placement.rank, placement.stretched};
  Value source;
  SplatElementsAttr splat;
  auto scalarType = RankedTensorType::get({}, element);
  if (auto broadcast = dyn_cast<linalg::BroadcastOp>(op)) {
    source = broadcast.getInput();
    for (auto [i, dim] : llvm::enumerate(placement.dims))
      if (!llvm::is_contained(broadcast.getDimensions(), int64_t(i)))
        narrowed.dims.push_back(dim);
  } else if (Value scalar = matchFill(op)) {
    source = tensor::FromElementsOp::create(b, scalarType, scalar);
  } else if (isa<ZerosLikeOp>(op)) {
    source = arith::ConstantOp::create(b, b.getZeroAttr(scalarType));
  } else if (matchPattern(x, m_Constant(&splat))) {
    source = arith::ConstantOp::create(b, splat.resizeSplat(scalarType));
  } else {
    return {};
  }
  Value narrow = sample(source, narrowed);
  if (narrow.getType() == getSampledType(x, placement))
    return narrow;
  Sizes sizes = b.getSizes(narrow);
  for (auto [i, dim] : llvm::enumerate(placement.dims))
    if (dim >= sparseRank)
      sizes[dim - sparseRank + 1] = b.getSize(x, i);
  return b.generate(sizes, [&](Exprs i) { return b.broadcastAt(narrow, i); });
}

/// Replaces the uses of `op`, if it reads a dense expression only at a sparse
/// one's entries.
static bool sinkInto(Operation *op) {
  Values operands = op->getOperands();
  if (!isa<MaskAsOp, MulOp, DivOp>(op) ||
      isSparse(operands[0]) == isSparse(operands[1]))
    return false;
  unsigned denseIndex = isSparse(operands[0]);
  Value dense = operands[denseIndex], mask = operands[1 - denseIndex];
  Type type = op->getResult(0).getType();
  int64_t rank = getRank(mask);

  Emitter b(op);
  // After the checks that `op` leaves behind.
  b.setInsertionPointAfter(op);
  Placement placement{llvm::to_vector(llvm::seq(rank - getRank(dense), rank)),
                      rank};
  Value values = Sampler(b, mask).sink(dense, placement);
  if (!values)
    return false;
  if (!isa<MaskAsOp>(op)) {
    operands[denseIndex] = values;
    operands[1 - denseIndex] = b.infer<ValuesOp>(mask);
    values = clone(b, op, getValuesType(type), operands)->getResult(0);
  }
  Value result = WithValuesOp::create(
      b, cast<ShapedType>(mask.getType()).clone(getElementTypeOrSelf(type)),
      mask, values);
  op->getResult(0).replaceAllUsesWith(b.createOrFold<ConvertOp>(type, result));
  return true;
}

/// Returns the ops that it has left without uses.
static SmallVector<Operation *> sinkIntoAll(func::FuncOp function) {
  SmallVector<Operation *> replaced;
  for (Operation *op : collect(function))
    if (sinkInto(op))
      replaced.push_back(op);
  return replaced;
}

LogicalResult sinkMasks(func::FuncOp function) {
  return eraseKeepingChecks(function, sinkIntoAll(function));
}

static void remarkOnHugeTemporaries(func::FuncOp function) {
  constexpr double kGigabyte = 1e9;
  auto getBytes = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (!tensor || isSparse(type) || !tensor.hasStaticShape() ||
        !tensor.getElementType().isIntOrFloat())
      return 0.0;
    return double(tensor.getNumElements()) * tensor.getElementTypeBitWidth() /
           8;
  };
  function.walk([&](Operation *op) {
    // Only where the size arises; what follows from it is no news.
    double largestOperand = 0;
    for (Type type : op->getOperandTypes())
      largestOperand = std::max(largestOperand, getBytes(type));
    for (Value result : op->getResults())
      if (double bytes = getBytes(result.getType());
          bytes >= kGigabyte && largestOperand < kGigabyte &&
          !llvm::all_of(result.getUsers(),
                        llvm::IsaPred<func::ReturnOp, tensor::DimOp>))
        emitRemark(op->getLoc())
            << "this dense temporary takes " << int64_t(bytes / kGigabyte)
            << " GB; if only some of it is needed, read it through "
               "'sgrad.mask_as'";
  });
}

namespace {
struct SinkMasksPass : impl::SinkMasksPassBase<SinkMasksPass> {
  void runOnOperation() override {
    SmallVector<Operation *> replaced = sinkIntoAll(getOperation());
    if (replaced.empty())
      markAllAnalysesPreserved();
    else if (failed(eraseKeepingChecks(getOperation(), replaced)))
      return signalPassFailure();
    remarkOnHugeTemporaries(getOperation());
  }
};
} // namespace

} // namespace sgrad
