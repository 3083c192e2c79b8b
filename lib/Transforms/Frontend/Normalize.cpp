//===- Normalize.cpp - Rewrites upstream ops as fewer kinds ---------------===//

#include "Lower/Halves.h"
#include "PassSupport.h"
#include "Prepare.h"
#include "UpstreamOps.h"

#include "SparseGrad/Dialect/Ops/ReductionOps.h"
#include "SparseGrad/Dialect/Ops/ShapeOps.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace sgrad {

static Value rewrite(Emitter &b, linalg::SoftmaxOp op) {
  return SoftmaxOp::create(b, op.getOutput().getType(), op.getInput(),
                           op.getDimension());
}

static Value rewrite(Emitter &b, tensor::ConcatOp op) {
  return ConcatOp::create(b, op.getType(), op.getInputs(), op.getDim());
}

static Value rewrite(Emitter &b, tensor::RankOp op) {
  return b.materialize(getRank(op.getTensor()));
}

static Value rewrite(Emitter &b, tensor::ReshapeOp op) {
  auto type = cast<RankedTensorType>(op.getType());
  Values sizes;
  for (auto [dim, size] : llvm::enumerate(getReshapedSizes(b, op)))
    if (type.isDynamicDim(dim))
      sizes.push_back(b.materialize(size));
  return ReshapeOp::create(b, type, op.getSource(), sizes);
}

static Value rewrite(Emitter &b, tensor::SplatOp op) {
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

static Value rewrite(Emitter &b, tensor::GenerateOp op) {
  return generateFrom(
      b, op.getBody().front(),
      tensor::EmptyOp::create(b, op.getType(), op.getDynamicExtents()));
}

static Value rewrite(Emitter &b, tensor::PadOp op) {
  Sizes sizes = b.getSizes(op.getSource()), padded;
  for (auto [size, low, high] :
       llvm::zip_equal(sizes, op.getMixedLowPad(), op.getMixedHighPad()))
    padded.push_back(size + b.wrapMixed(low) + b.wrapMixed(high));
  Type element = op.getResultType().getElementType();
  Value border =
      generateFrom(b, op.getRegion().front(), b.empty(padded, element));
  Value source = b.cast(op.getSource(), getTensorType(sizes, element));
  Value result = tensor::InsertSliceOp::create(
      b, source, border, op.getMixedLowPad(), b.getMixed(sizes),
      b.getMixed(Sizes(sizes.size(), 1)));
  return b.cast(result, op.getType());
}

/// Whether an f32 is known to hold each of `integers` exactly.
static bool fitsMantissa(Value integers) {
  constexpr unsigned kBits = 24;
  APInt constant;
  return getBitWidth(getElementType(integers)) <= kBits ||
         (matchPattern(integers, m_ConstantInt(&constant)) &&
          constant.isSignedIntN(kBits));
}

static Value rewrite(Emitter &b, math::FPowIOp op) {
  // A half type would round the exponent.
  Type type = getWideType(op.getType());
  bool widens = type != op.getType();
  Value base =
      widens ? arith::ExtFOp::create(b, type, op.getLhs()) : op.getLhs();
  Value exponent = op.getRhs(), power;
  if (fitsMantissa(exponent))
    power = math::PowFOp::create(b, base,
                                 arith::SIToFPOp::create(b, type, exponent));
  else
    power = b.cast(
        b.map({base, exponent}, [](Exprs in) { return pow(in[0], in[1]); }),
        type);
  return widens ? arith::TruncFOp::create(b, op.getType(), power) : power;
}

/// As `arith` ops, whose divisors are then checked.
template <typename Op>
static LogicalResult expandAffine(Op op) {
  Emitter b(op);
  auto results =
      affine::expandAffineMap(b, b.getLoc(), op.getMap(), op->getOperands());
  if (!results)
    return failure();
  Expr best = b.wrap(results->front());
  for (Value result : llvm::drop_begin(*results))
    best = combine(isa<affine::AffineMinOp>(op) ? Combiner::Min : Combiner::Max,
                   best, b.wrap(result));
  replaceOp(op, b.materialize(best));
  return success();
}

/// Runs the one of `regions`, numbered from `first`, that has the number
/// `chosen`.
static Values buildBranches(Emitter &b, Expr chosen,
                            MutableArrayRef<Region> regions, size_t first,
                            TypeRange types) {
  if (regions.size() == 1) {
    Block &body = regions.front().front();
    b.getInsertionBlock()->getOperations().splice(
        b.getInsertionPoint(), body.getOperations(), body.begin(),
        body.getTerminator()->getIterator());
    return body.getTerminator()->getOperands();
  }
  size_t half = regions.size() / 2;
  auto branch =
      scf::IfOp::create(b, types, b.materialize(chosen < first + half),
                        /*addThenBlock=*/true, /*addElseBlock=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToEnd(branch.thenBlock());
  scf::YieldOp::create(
      b, buildBranches(b, chosen, regions.take_front(half), first, types));
  b.setInsertionPointToEnd(branch.elseBlock());
  scf::YieldOp::create(b, buildBranches(b, chosen, regions.drop_front(half),
                                        first + half, types));
  return branch.getResults();
}

/// Upstream's lowering compares only the low 32 bits.
static LogicalResult expandSwitch(scf::IndexSwitchOp op) {
  Emitter b(op);
  // The default region comes first.
  Expr chosen = 0;
  for (auto [index, value] : llvm::enumerate(op.getCases()))
    chosen = select(b.wrap(op.getArg()) == value, index + 1, chosen);
  replaceOp(op,
            buildBranches(b, chosen, op->getRegions(), 0, op.getResultTypes()));
  return success();
}

LogicalResult normalize(Operation *op) {
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<linalg::SoftmaxOp, tensor::ConcatOp, tensor::GenerateOp,
            tensor::PadOp, tensor::RankOp, tensor::ReshapeOp, tensor::SplatOp,
            math::FPowIOp>([&](auto concrete) {
        Emitter b(op);
        replaceOp(op, rewrite(b, concrete));
        return success();
      })
      .Case<affine::AffineApplyOp, affine::AffineMaxOp, affine::AffineMinOp>(
          [](auto concrete) { return expandAffine(concrete); })
      .Case([](scf::IndexSwitchOp concrete) { return expandSwitch(concrete); })
      .Default(success());
}

} // namespace sgrad
