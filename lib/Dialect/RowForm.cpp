//===- RowForm.cpp - Ops that work row by row -----------------------------===//

#include "SparseGrad/Dialect/RowForm.h"
#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/EdgeOps.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace sgrad {

static std::optional<RowForm> getFormAlong(linalg::GenericOp op,
                                           unsigned loop) {
  RowForm form{{}, std::nullopt, loop};
  for (OpOperand &operand : op->getOpOperands()) {
    AffineMap map = op.getMatchingIndexingMap(&operand);
    if (!map.isFunctionOfDim(loop))
      continue;
    if (!isa<AffineDimExpr>(map.getResult(0)) ||
        map.dropResult(0).isFunctionOfDim(loop))
      return std::nullopt;
    form.operands.push_back(&operand);
  }
  if (llvm::all_of(op.getDpsInitsMutable(),
                   [&](OpOperand &init) { return form.readsRows(init); }))
    return form;
  Operation *combiner = op.getNumResults() == 1 ? getCombiner(op, 0) : nullptr;
  if (isa_and_present<arith::AddFOp>(combiner))
    form.combiner = Combiner::Sum;
  else if (isa_and_present<arith::MaximumFOp>(combiner))
    form.combiner = Combiner::Max;
  else if (isa_and_present<arith::MinimumFOp>(combiner))
    form.combiner = Combiner::Min;
  else
    return std::nullopt;
  return form;
}

static std::optional<RowForm> getGenericForm(linalg::GenericOp op) {
  // The one row of a sum that keeps its dimensions is the last choice.
  for (bool takesOneRow : {false, true})
    for (OpOperand &operand : llvm::reverse(op->getOpOperands())) {
      AffineMap map = op.getMatchingIndexingMap(&operand);
      auto loop = map.getNumResults()
                      ? dyn_cast<AffineDimExpr>(map.getResult(0))
                      : nullptr;
      if (!loop || (op.getShape(&operand).front() == 1) != takesOneRow)
        continue;
      if (std::optional<RowForm> form = getFormAlong(op, loop.getPosition()))
        return form;
    }
  return std::nullopt;
}

static std::optional<RowForm> getProductForm(rt::GemmOp op) {
  OpOperand *lhs = &op.getLhsMutable(), *rhs = &op.getRhsMutable();
  if (getRank(op) > 2)
    return RowForm{{lhs, rhs}};
  if (!op.getTransposeLhs())
    return RowForm{{lhs}};
  if (!op.getTransposeRhs())
    return RowForm{{lhs, rhs}, Combiner::Sum};
  return std::nullopt;
}

std::optional<RowForm> getRowForm(Operation *op) {
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return getGenericForm(generic);
  if (auto product = dyn_cast<rt::GemmOp>(op))
    return getProductForm(product);
  if (auto scatter = dyn_cast<rt::ScatterOp>(op); scatter && !scatter.getAxis())
    return RowForm{{&scatter.getUpdatesMutable()},
                   getCombinerOfKind(scatter.getKind())};
  if (!isa<rt::ViewOp, tensor::CastOp, tensor::EmptyOp, tensor::ExtractSliceOp,
           tensor::InsertSliceOp, rt::PolynomialOp>(op))
    return std::nullopt;

  auto getKnownRank = [](Value value) {
    auto type = dyn_cast<RankedTensorType>(value.getType());
    return type ? type.getRank() : 0;
  };
  RowForm form;
  for (OpOperand &operand : op->getOpOperands())
    if (isa<TensorType>(operand.get().getType()))
      form.operands.push_back(&operand);
  int64_t rank = getKnownRank(op->getResult(0));
  if (!rank || (!form.operands.empty() && !getKnownRank(op->getOperand(0))))
    return std::nullopt;
  if (auto slice = dyn_cast<OffsetSizeAndStrideOpInterface>(op);
      slice && (getRank(op->getOperand(0)) != rank ||
                slice.getStaticOffsets().front() != 0 ||
                slice.getStaticStrides().front() != 1))
    return std::nullopt;
  return form;
}

} // namespace sgrad
