//===- Rows.cpp - The rows of a tensor, and what they cost ----------------===//

#include "Rows.h"
#include "Formulas.h"
#include "PassSupport.h"
#include "Policy.h"

#include "SparseGrad/Dialect/Polynomial.h"
#include "SparseGrad/Dialect/Rt/EdgeOps.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"

#include "llvm/ADT/SetOperations.h"

using namespace mlir;

namespace sgrad {

RankedTensorType getRowsType(Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  SmallVector<int64_t> shape(type.getShape());
  shape.front() = ShapedType::kDynamic;
  return type.clone(shape);
}

static int64_t estimatePoints(ArrayRef<int64_t> shape) {
  // Sums of such estimates must not overflow.
  constexpr double kMaxPoints = 1LL << 32;
  double points = 1;
  for (int64_t size : shape)
    points *=
        double(ShapedType::isDynamic(size) ? policy::kTypicalWidth : size);
  return int64_t(std::min(points, kMaxPoints));
}

static ArrayRef<int64_t> getRowShape(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getShape().drop_front();
}

int64_t estimateWidth(Value tensor) {
  return estimatePoints(getRowShape(tensor));
}

int64_t estimateRowBytes(Value tensor) {
  return estimateWidth(tensor) *
         llvm::divideCeil(getBitWidth(getElementType(tensor)), 8);
}

bool isWide(Value tensor) {
  return estimateWidth(tensor) > policy::kMaxStoredWidth;
}

int64_t estimateRowWork(Operation *op, const RowForm &form) {
  Value result = op->getResult(0);
  if (isRowGather(op))
    // Many of the table's rows are still in cache.
    return estimateRowBytes(result) * policy::kByteCost / 2;
  if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
    SmallVector<int64_t> ranges = generic.getStaticLoopRanges();
    ranges[form.loop] = 1;
    return estimatePoints(ranges) * policy::estimateArithmetic(generic);
  }
  if (auto product = dyn_cast<rt::GemmOp>(op)) {
    SmallVector<int64_t> loops(getRowShape(product.getLhs()));
    loops.push_back(cast<ShapedType>(result.getType()).getShape().back());
    return estimatePoints(loops) / policy::kProductsPerAddition;
  }
  if (isa<rt::PolynomialOp>(op))
    return Polynomial(op).countMultiplications();
  return isa<rt::ViewOp, tensor::CastOp, tensor::EmptyOp>(op)
             ? 0
             : estimateWidth(form.operands.front()->get());
}

bool isBlank(Operation *op) {
  return isa_and_present<tensor::EmptyOp>(op) ||
         (isa_and_present<linalg::GenericOp>(op) && matchFill(op));
}

Values getRowOperands(const RowForm &form) {
  Values tensors;
  for (OpOperand *operand : form.operands)
    if (!isBlank(operand->get().getDefiningOp()))
      tensors.push_back(operand->get());
  return tensors;
}

bool areEnds(const DenseSet<Value> &gathered, const DenseSet<Value> &reduced) {
  return gathered.size() > 1 || !llvm::set_is_subset(reduced, gathered);
}

} // namespace sgrad
