//===- KernelOps.cpp - The gradients of the hand-tuned kernels ------------===//

#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/GradOps.h"
#include "SparseGrad/Dialect/SparseParts.h"

using namespace mlir;

namespace sgrad {
namespace rt {

/// Gives `operand` the result of a kernel `Op`, which has `operand`'s type.
template <typename Op, typename... Args>
static void pull(ReverseSweep &sweep, Value operand, Args... args) {
  sweep.accumulate(operand, [&] {
    return Op::create(sweep.getEmitter(), operand.getType(), args...);
  });
}

LogicalResult SpmmOp::buildVjp(ReverseSweep &sweep) {
  if (getRelu())
    return emitOpError("cannot be differentiated once its activation is fused");
  if (getByColumns())
    return emitOpError(
        "cannot be differentiated once its transposes are fused");
  Emitter &b = sweep.getEmitter();
  Value g = sweep.lookup(*this), rows = g, columns = getX();
  if (getTransposed())
    std::swap(rows, columns);
  pull<SddmmOp>(sweep, getValues(), getPattern(), rows, columns, getAlpha());
  pull<SpmmOp>(sweep, getX(), getPattern(), getValues(), g, Value(),
               !getTransposed(), getAlpha());
  sweep.accumulate(getAddend(), [&] {
    Value sum = unbroadcast(b, g, getAddend());
    return getBeta() == 1
               ? sum
               : b.map(sum, [&](Exprs in) { return in[0] * getBeta(); });
  });
  return success();
}

LogicalResult SddmmOp::buildVjp(ReverseSweep &sweep) {
  if (getByColumns())
    return emitOpError(
        "cannot be differentiated once its transposes are fused");
  Value g = sweep.lookup(*this);
  pull<SpmmOp>(sweep, getX(), getPattern(), g, getY(), Value(), false,
               getAlpha());
  pull<SpmmOp>(sweep, getY(), getPattern(), g, getX(), Value(), true,
               getAlpha());
  return success();
}

LogicalResult SpgemmOp::buildVjp(ReverseSweep &sweep) {
  Value g = sweep.lookup(*this);
  auto transpose = [&](Value pattern, Value values) {
    return SparseParts{pattern, values, unsigned(getRank())}.permuteLevels(
        sweep.getEmitter(), getMatrixTransposition(getRank()));
  };
  if (sweep.isActive(getLhsValues())) {
    SparseParts rhs = transpose(getRhs(), getRhsValues());
    pull<SpgemmOp>(sweep, getLhsValues(), getMask(), g, rhs.pattern, rhs.values,
                   getLhs(), getRank());
  }
  if (sweep.isActive(getRhsValues())) {
    SparseParts lhs = transpose(getLhs(), getLhsValues());
    pull<SpgemmOp>(sweep, getRhsValues(), lhs.pattern, lhs.values, getMask(), g,
                   getRhs(), getRank());
  }
  return success();
}

LogicalResult GemmOp::buildVjp(ReverseSweep &sweep) {
  Value g = sweep.lookup(*this), lhs = getLhs(), rhs = getRhs();
  bool flipsLhs = getTransposeLhs(), flipsRhs = getTransposeRhs();
  if (flipsLhs)
    pull<GemmOp>(sweep, lhs, rhs, g, flipsRhs, true);
  else
    pull<GemmOp>(sweep, lhs, g, rhs, false, !flipsRhs);
  if (flipsRhs)
    pull<GemmOp>(sweep, rhs, g, lhs, true, flipsLhs);
  else
    pull<GemmOp>(sweep, rhs, lhs, g, !flipsLhs, false);
  return success();
}

LogicalResult SegmentGemmOp::buildVjp(ReverseSweep &sweep) {
  Value g = sweep.lookup(*this), lhs = getRows(), rhs = g;
  pull<SegmentGemmOp>(sweep, getRows(), g, getMatrices(), getOrder(),
                      getOffsets(), !getTransposed());
  if (getTransposed())
    std::swap(lhs, rhs);
  pull<SegmentOuterOp>(sweep, getMatrices(), lhs, rhs, getOrder(),
                       getOffsets());
  return success();
}

LogicalResult SegmentOuterOp::buildVjp(ReverseSweep &sweep) {
  Value g = sweep.lookup(*this);
  pull<SegmentGemmOp>(sweep, getLhs(), getRhs(), g, getOrder(), getOffsets(),
                      true);
  pull<SegmentGemmOp>(sweep, getRhs(), getLhs(), g, getOrder(), getOffsets(),
                      false);
  return success();
}

LogicalResult SparseConvOp::buildVjp(ReverseSweep &sweep) {
  Value g = sweep.lookup(*this), input = getX(), output = g;
  pull<SparseConvOp>(sweep, getX(), getRulebook(), g, getKernel(), getGroups(),
                     !getReversed(), !getAdjoint());
  if (getAdjoint())
    std::swap(input, output);
  pull<SparseConvKernelGradOp>(sweep, getKernel(), getRulebook(), input, output,
                               getGroups(), getReversed() != getAdjoint());
  return success();
}

LogicalResult SparseConvKernelGradOp::buildVjp(ReverseSweep &sweep) {
  Value kernel = sweep.lookup(*this);
  pull<SparseConvOp>(sweep, getX(), getRulebook(), getCotangent(), kernel,
                     getGroups(), !getReversed(), true);
  pull<SparseConvOp>(sweep, getCotangent(), getRulebook(), getX(), kernel,
                     getGroups(), getReversed(), false);
  return success();
}

/// The three dense kernels are the partial derivatives of one trilinear form of
/// an input, a weight and an output, so each has the other two as its
/// gradients.
template <typename Gradient, typename Op>
static void pullConv(ReverseSweep &sweep, Op op, Value operand, Value first,
                     Value second) {
  if (!sweep.isActive(operand))
    return;
  Emitter &b = sweep.getEmitter();
  pull<Gradient>(sweep, operand, first, second,
                 b.materializeIndices(b.getSizes(operand)), op.getDepthwise(),
                 op.getDilation(), op.getPadding(), op.getStride());
}

LogicalResult ConvOp::buildVjp(ReverseSweep &sweep) {
  Value output = sweep.lookup(*this);
  pullConv<ConvInputGradOp>(sweep, *this, getX(), output, getWeight());
  pullConv<ConvWeightGradOp>(sweep, *this, getWeight(), getX(), output);
  return success();
}

LogicalResult ConvInputGradOp::buildVjp(ReverseSweep &sweep) {
  Value input = sweep.lookup(*this);
  pullConv<ConvOp>(sweep, *this, getCotangent(), input, getWeight());
  pullConv<ConvWeightGradOp>(sweep, *this, getWeight(), input, getCotangent());
  return success();
}

LogicalResult ConvWeightGradOp::buildVjp(ReverseSweep &sweep) {
  Value weight = sweep.lookup(*this);
  pullConv<ConvInputGradOp>(sweep, *this, getX(), getCotangent(), weight);
  pullConv<ConvOp>(sweep, *this, getCotangent(), getX(), weight);
  return success();
}

LogicalResult ScatterOp::buildVjp(ReverseSweep &sweep) {
  if (getKind() != "sum")
    return emitOpError("can be differentiated only when it sums");
  sweep.accumulate(getUpdates(),
                   sweep.getEmitter().take(sweep.lookup(*this), getIndices(),
                                           getAxis(), /*guarded=*/true));
  return success();
}

} // namespace rt

void rt::RtDialect::addKernelOps() {
  addOperations<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Rt/KernelOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Rt/KernelOps.cpp.inc"
