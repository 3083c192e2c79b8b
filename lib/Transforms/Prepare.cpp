//===- Prepare.cpp - Raises or refuses upstream ops -----------------------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/Ops/ArithmeticOps.h"
#include "SparseGrad/Dialect/Ops/ProductOps.h"
#include "SparseGrad/Dialect/Ops/ReductionOps.h"
#include "SparseGrad/Dialect/Ops/ShapeOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_PREPAREPASS
#include "SparseGrad/Transforms/Passes.h.inc"

// Each `raise` returns the op's replacement, or null to keep it.

static Value raise(Emitter &b, sparse_tensor::ConvertOp op) {
  Value source = op.getSource();
  if (isSparse(source) && isSparse(op.getType()))
    return ConvertOp::create(b, op.getType(), source);
  if (isSparse(source))
    return ToDenseOp::create(b, op.getType(), source);
  if (isSparse(op.getType()))
    return ToSparseOp::create(b, op.getType(), source);
  return b.cast(source, op.getType());
}

static Value raise(Emitter &b, linalg::MatmulOp op) {
  if (llvm::none_of(op->getOperands(), [](Value v) { return isSparse(v); }))
    return {};
  // The loops are (m, n, k); an operand may be indexed the other way round.
  Values operands = op->getOperands();
  const unsigned rows[] = {0, 2, 0}, columns[] = {2, 1, 1};
  for (auto [operand, map, row, column] :
       llvm::zip_equal(operands, op.getIndexingMapsArray(), rows, columns)) {
    auto indexes = [&, map = map](ArrayRef<unsigned> loops) {
      return map ==
             AffineMap::getMultiDimMapWithTargets(3, loops, b.getContext());
    };
    if (indexes({column, row}))
      operand = b.infer<TransposeOp>(operand);
    else if (!indexes({row, column}))
      return {};
  }
  Type type = op.getResult(0).getType();
  bool bothSparse = isSparse(operands[0]) && isSparse(operands[1]);
  if (!bothSparse && !isSparse(type))
    return AddmmOp::create(b, type, operands[2], operands[0], operands[1]);
  if (!bothSparse)
    return {};
  Value product = b.infer<MatmulOp>({operands[0], operands[1]});
  return AddOp::create(b, type, operands[2], product);
}

static Value raise(Emitter &b, tensor::CastOp op) {
  return isSparse(op.getType())
             ? ConvertOp::create(b, op.getType(), op.getSource())
             : Value();
}

// The others only spare later passes from knowing more ops.

static Value raise(Emitter &b, linalg::SoftmaxOp op) {
  return SoftmaxOp::create(b, op.getOutput().getType(), op.getInput(),
                           op.getDimension());
}

static Value raise(Emitter &b, tensor::ConcatOp op) {
  return ConcatOp::create(b, op.getType(), op.getInputs(), op.getDim());
}

static Value raise(Emitter &b, tensor::RankOp op) {
  return b.materialize(getRank(op.getTensor()));
}

static Value raise(Emitter &b, tensor::ReshapeOp op) {
  auto type = cast<RankedTensorType>(op.getType());
  Values sizes;
  for (int64_t dim : llvm::seq(type.getRank())) {
    if (!type.isDynamicDim(dim))
      continue;
    Value size =
        b.createOrFold<tensor::ExtractOp>(op.getShape(), b.materialize(dim));
    sizes.push_back(b.materialize(b.wrap(size), b.getIndexType()));
  }
  return ReshapeOp::create(b, type, op.getSource(), sizes);
}

static Value raise(Emitter &b, tensor::SplatOp op) {
  Value empty = tensor::EmptyOp::create(b, op.getType(), op.getDynamicSizes());
  return linalg::FillOp::create(b, op.getInput(), empty).getResult(0);
}

/// A tensor whose elements come from `body`, a block over their indices.
static Value generateFrom(Emitter &b, Block &body, Value empty) {
  Value result = b.generate(b.getSizes(empty), [&](Exprs i) {
    IRMapping mapping;
    mapping.map(body.getArguments(), b.materializeIndices(i));
    for (Operation &op : body.without_terminator())
      b.clone(op, mapping);
    return b.wrap(mapping.lookupOrDefault(body.getTerminator()->getOperand(0)));
  });
  return b.cast(result, empty.getType());
}

static Value raise(Emitter &b, tensor::GenerateOp op) {
  return generateFrom(
      b, op.getBody().front(),
      tensor::EmptyOp::create(b, op.getType(), op.getDynamicExtents()));
}

static Value raise(Emitter &b, tensor::PadOp op) {
  auto wrap = [&](OpFoldResult pad) {
    std::optional<int64_t> constant = getConstantIntValue(pad);
    return constant ? Expr(*constant) : b.wrap(cast<Value>(pad));
  };
  Sizes sizes = b.getSizes(op.getSource()), padded;
  for (auto [size, low, high] :
       llvm::zip_equal(sizes, op.getMixedLowPad(), op.getMixedHighPad()))
    padded.push_back(size + wrap(low) + wrap(high));
  Type element = op.getResultType().getElementType();
  Value border =
      generateFrom(b, op.getRegion().front(), b.empty(padded, element));
  Value source = b.cast(op.getSource(), getTensorType(sizes, element));
  Value result = tensor::InsertSliceOp::create(
      b, source, border, op.getMixedLowPad(), b.getMixed(sizes),
      b.getMixed(Sizes(sizes.size(), 1)));
  return b.cast(result, op.getType());
}

static Value raise(Emitter &b, math::FPowIOp op) {
  return math::PowFOp::create(
      b, op.getLhs(), arith::SIToFPOp::create(b, op.getType(), op.getRhs()));
}

LogicalResult prepare(Operation *root) {
  if (failed(verifySupported(root)))
    return failure();
  for (Operation *op : collect(root)) {
    Emitter b(op);
    Value replacement =
        TypeSwitch<Operation *, Value>(op)
            .Case<sparse_tensor::ConvertOp, linalg::MatmulOp, linalg::SoftmaxOp,
                  tensor::CastOp, tensor::ConcatOp, tensor::GenerateOp,
                  tensor::PadOp, tensor::RankOp, tensor::ReshapeOp,
                  tensor::SplatOp, math::FPowIOp>(
                [&](auto concrete) { return raise(b, concrete); })
            .Default(Value());
    if (replacement)
      replaceOp(op, replacement);
    else if (isa<linalg::MatmulOp>(op) &&
             llvm::any_of(op->getOperands(),
                          [](Value v) { return isSparse(v); }))
      return emitError(op->getLoc())
             << "'linalg.matmul' on sparse tensors cannot broadcast, and has a "
                "sparse result only if both factors are sparse";
  }
  return success();
}

namespace {
struct PreparePass : impl::PreparePassBase<PreparePass> {
  void runOnOperation() override {
    if (failed(prepare(getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace sgrad
