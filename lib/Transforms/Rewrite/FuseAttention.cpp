//===- FuseAttention.cpp - Finds attention written as its steps -----------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/Ops/ActivationOps.h"
#include "SparseGrad/Dialect/Ops/ArithmeticOps.h"
#include "SparseGrad/Dialect/Ops/ProductOps.h"
#include "SparseGrad/Dialect/Ops/RandomOps.h"
#include "SparseGrad/Dialect/Ops/ReductionOps.h"
#include "SparseGrad/Dialect/Ops/ShapeOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/SparseParts.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_FUSEATTENTIONPASS
#include "SparseGrad/Transforms/Passes.h.inc"

namespace {

/// Reads the scores of a softmax back to their queries and keys.
class Scores {
public:
  Scores(Emitter &b, Value scores)
      : mask(getPatternSource(scores)), b(b),
        sparseRank(getSparseRank(scores.getType())),
        block(cast<ShapedType>(scores.getType())
                  .getShape()
                  .drop_front(sparseRank)) {}

  bool match(Value value);

  Value mask, query, key;
  bool additive = false;
  double scale = 1, negativeSlope = 1;

private:
  Value peel(Value value);
  bool matchSamples(Operation *op);
  Value asRows(SampleOp sample, int64_t dim);

  Emitter &b;
  int64_t sparseRank;
  ArrayRef<int64_t> block;
};

} // namespace

/// A constant that scales a tensor without changing its shape.
static std::optional<double> matchFactor(Value value) {
  if (auto sample = value.getDefiningOp<SampleOp>())
    value = sample.getX();
  bool isUnit = !isSparse(value) &&
                llvm::all_of(cast<ShapedType>(value.getType()).getShape(),
                             [](int64_t size) { return size == 1; });
  return isUnit ? matchUniformConstant(value) : std::nullopt;
}

static bool isNormalIn(Type element, double number) {
  return FloatAttr::get(element, number).getValue().isNormal();
}

/// Takes one step that the kernel can apply off the scores, or returns null.
Value Scores::peel(Value value) {
  Operation *op = value.getDefiningOp();
  if (isa_and_present<ValuesOp>(op))
    return op->getOperand(0);
  if (isa_and_present<WithValuesOp>(op))
    return op->getOperand(1);
  // A positive scale commutes with the activation.
  if (auto leaky = dyn_cast_if_present<LeakyReluOp>(op);
      leaky && negativeSlope == 1 && scale > 0) {
    negativeSlope = leaky.getNegativeSlope();
    return leaky.getX();
  }
  if (!isa_and_present<MulOp, DivOp>(op))
    return {};
  for (unsigned index : {1, 0}) {
    std::optional<double> factor = matchFactor(op->getOperand(index));
    if (!factor || (isa<DivOp>(op) && index == 0) ||
        getRank(op->getOperand(1 - index)) != getRank(value))
      continue;
    // The kernel has one scale, which must be in the range of the elements.
    double product = isa<DivOp>(op) ? scale / *factor : scale * *factor;
    if (!isNormalIn(getElementType(value), product))
      return {};
    scale = product;
    return op->getOperand(1 - index);
  }
  return {};
}

/// The sampled tensor as [rows, block...], if it varies along `dim` alone and
/// has the whole block.
Value Scores::asRows(SampleOp sample, int64_t dim) {
  if (!sample || getPatternSource(sample.getMask()) != mask ||
      sample.getType().getShape().drop_front().take_front(block.size()) !=
          block)
    return {};
  Value x = sample.getX();
  ArrayRef<int64_t> dims = sample.getDims(),
                    shape = sample.getX().getType().getShape();
  auto order = llvm::to_vector(llvm::seq(getRank(x)));
  llvm::sort(order,
             [&](int64_t lhs, int64_t rhs) { return dims[lhs] < dims[rhs]; });

  SmallVector<int64_t> rowsShape(sample.getType().getShape());
  Values sizes;
  bool varies = false;
  for (int64_t i : order) {
    if (dims[i] < sparseRank && shape[i] == 1)
      continue;
    if (dims[i] < sparseRank && dims[i] != dim)
      return {};
    if (dims[i] == dim) {
      rowsShape[0] = shape[i];
      varies = true;
    }
    if (ShapedType::isDynamic(shape[i]))
      sizes.push_back(b.createOrFold<tensor::DimOp>(x, i));
  }
  if (!varies)
    return {};
  if (!isIdentityPermutation(order))
    x = b.infer<TransposeOp>(
        x, b.getNamedAttr("perm", b.getDenseI64ArrayAttr(order)));
  return ReshapeOp::create(b, sample.getType().clone(rowsShape), x, sizes);
}

bool Scores::matchSamples(Operation *op) {
  if (sparseRank != 2 ||
      op->getOperand(0).getType() != op->getOperand(1).getType())
    return false;
  for (unsigned index : {0, 1}) {
    query = asRows(op->getOperand(index).getDefiningOp<SampleOp>(), 0);
    key = asRows(op->getOperand(1 - index).getDefiningOp<SampleOp>(), 1);
    if (query && key)
      return true;
  }
  return false;
}

bool Scores::match(Value value) {
  while (true) {
    if (isSparse(value) &&
        (getPatternSource(value) != mask || isColumnMajor(value.getType())))
      return false;
    Value inner = peel(value);
    if (!inner)
      break;
    value = inner;
  }

  if (auto product = value.getDefiningOp<MaskedMatmulOp>();
      product && block.empty()) {
    SmallVector<int64_t> swap = getMatrixTransposition(sparseRank);
    query = product.getX();
    key = b.infer<TransposeOp>(
        product.getY(), b.getNamedAttr("perm", b.getDenseI64ArrayAttr(swap)));
    return true;
  }
  if (auto sum = value.getDefiningOp<SumOp>(); sum && !isSparse(sum.getX())) {
    auto terms = sum.getX().getDefiningOp<MulOp>();
    int64_t last = getRank(sum.getX()) - 1;
    return terms && sum.getDims() == ArrayRef(last) && !sum.getKeepDims() &&
           matchSamples(terms);
  }
  additive = true;
  auto add = value.getDefiningOp<AddOp>();
  return add && !isSparse(value) && matchSamples(add);
}

/// Replaces the uses of `op`, if it is a product of attention weights with
/// values.
static bool fuseInto(Operation *op) {
  auto aggregate = dyn_cast<AggregateOp>(op);
  if (!isa<MatmulOp>(op) && !(aggregate && aggregate.getKind() == "sum"))
    return false;
  Value weights = op->getOperand(0), values = op->getOperand(1);
  if (!isSparse(weights) || isSparse(values) ||
      getRank(weights) != getRank(values))
    return false;
  auto dropout = weights.getDefiningOp<DropoutOp>();
  auto softmax =
      (dropout ? dropout.getX() : weights).getDefiningOp<SoftmaxOp>();
  // Weights that are wanted for themselves have to be stored anyway.
  if (!softmax || !softmax->hasOneUse() || !weights.hasOneUse() ||
      isColumnMajor(softmax.getType()) || !isSafeSoftmax(softmax))
    return false;
  int64_t rank = getRank(weights),
          columns = getSparseRank(weights.getType()) - 1;
  if (softmax.getDim() != columns && softmax.getDim() != columns - rank)
    return false;

  Emitter b(op);
  // After the checks that `op` leaves behind.
  b.setInsertionPointAfter(op);
  Scores scores(b, softmax.getX());
  if (!scores.match(softmax.getX()) ||
      getElementType(scores.mask) != getElementType(values))
    return false;
  Value seed = dropout ? dropout.getSeed() : b.materialize(0, b.getI64Type());
  Value training = dropout && dropout.getTraining() ? dropout.getTraining()
                                                    : b.materialize(true);
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  auto fused = AttentionOp::create(
      b, type, type.clone(type.getShape().drop_back()), scores.mask,
      scores.query, scores.key, values, seed, training, /*masks=*/ValueRange(),
      scores.additive, scores.scale, scores.negativeSlope,
      dropout ? dropout.getP() : 0);
  op->getResult(0).replaceAllUsesWith(fused.getResult());
  return true;
}

namespace {
struct FuseAttentionPass : impl::FuseAttentionPassBase<FuseAttentionPass> {
  void runOnOperation() override {
    SmallVector<Operation *> replaced;
    for (Operation *op : collect(getOperation()))
      if (fuseInto(op))
        replaced.push_back(op);
    if (replaced.empty())
      return markAllAnalysesPreserved();
    if (failed(eraseKeepingChecks(getOperation(), replaced)))
      signalPassFailure();
  }
};
} // namespace

} // namespace sgrad
