//===- TensorRules.cpp - Derivatives of tensor ops ------------------------===//

#include "Rules.h"

#include "SparseGrad/Dialect/Ops/ReductionOps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace sgrad {

// Each takes the cotangent `g` of the op's result.

static void pull(tensor::CastOp op, ReverseSweep &sweep, Value g) {
  sweep.accumulate(op.getSource(), g);
}

static void pullReshape(Value source, ReverseSweep &sweep, Value g) {
  Emitter &b = sweep.getEmitter();
  sweep.accumulate(source, b.view(g, b.getSizes(source)));
}

static void pull(tensor::CollapseShapeOp op, ReverseSweep &sweep, Value g) {
  pullReshape(op.getSrc(), sweep, g);
}

static void pull(tensor::ExpandShapeOp op, ReverseSweep &sweep, Value g) {
  pullReshape(op.getSrc(), sweep, g);
}

static void pull(tensor::ExtractOp op, ReverseSweep &sweep, Value g) {
  Emitter &b = sweep.getEmitter();
  Value zeros = buildZerosLike(b, op.getTensor());
  sweep.accumulate(op.getTensor(),
                   tensor::InsertOp::create(b, g, zeros, op.getIndices()));
}

static void pull(tensor::InsertOp op, ReverseSweep &sweep, Value g) {
  Emitter &b = sweep.getEmitter();
  sweep.accumulate(op.getScalar(), [&] {
    return tensor::ExtractOp::create(b, g, op.getIndices());
  });
  sweep.accumulate(op.getDest(), [&] {
    return tensor::InsertOp::create(b, buildZerosLike(b, op.getScalar()), g,
                                    op.getIndices());
  });
}

static Value insertLike(Emitter &b, OffsetSizeAndStrideOpInterface slice,
                        Value source, Value destination) {
  return tensor::InsertSliceOp::create(
      b, source, destination, slice.getMixedOffsets(), slice.getMixedSizes(),
      slice.getMixedStrides());
}

static void pull(tensor::ExtractSliceOp op, ReverseSweep &sweep, Value g) {
  Emitter &b = sweep.getEmitter();
  sweep.accumulate(op.getSource(),
                   insertLike(b, op, g, buildZerosLike(b, op.getSource())));
}

static void pull(tensor::InsertSliceOp op, ReverseSweep &sweep, Value g) {
  Emitter &b = sweep.getEmitter();
  sweep.accumulate(op.getSource(), [&] {
    return tensor::ExtractSliceOp::create(
        b, op.getSourceType(), g, op.getMixedOffsets(), op.getMixedSizes(),
        op.getMixedStrides());
  });
  sweep.accumulate(op.getDest(), [&] {
    return insertLike(b, op, buildZerosLike(b, op.getSource()), g);
  });
}

static void pull(tensor::FromElementsOp op, ReverseSweep &sweep, Value g) {
  Emitter &b = sweep.getEmitter();
  Sizes sizes = b.getSizes(g);
  for (OpOperand &element : op->getOpOperands())
    sweep.accumulate(element.get(), [&] {
      Sizes indices = delinearize(element.getOperandNumber(), sizes);
      return tensor::ExtractOp::create(b, g, b.materializeIndices(indices));
    });
}

namespace {
template <typename Op>
struct TensorRule
    : DifferentiableOpInterface::ExternalModel<TensorRule<Op>, Op> {
  LogicalResult buildVjp(Operation *op, ReverseSweep &sweep) const {
    pull(cast<Op>(op), sweep, sweep.lookup(op->getResult(0)));
    return success();
  }
};
} // namespace

template <typename... Ops>
static void attachRules(MLIRContext *context, tensor::TensorDialect *) {
  (Ops::template attachInterface<TensorRule<Ops>>(*context), ...);
}

void registerTensorDerivatives(DialectRegistry &registry) {
  registry.addExtension(
      &attachRules<tensor::CastOp, tensor::CollapseShapeOp,
                   tensor::ExpandShapeOp, tensor::ExtractOp, tensor::InsertOp,
                   tensor::ExtractSliceOp, tensor::InsertSliceOp,
                   tensor::FromElementsOp>);
}

} // namespace sgrad
