//===- PassSupport.cpp - What the passes share ----------------------------===//

#include "PassSupport.h"

#include "mlir/IR/Iterators.h"

using namespace mlir;

namespace sgrad {

void eraseDeadOps(Operation *root) {
  root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != root && isOpTriviallyDead(op))
      op->erase();
  });
}

Value matchFill(Operation *op) {
  auto structured = dyn_cast_if_present<linalg::LinalgOp>(op);
  if (!structured || structured.getNumDpsInits() != 1)
    return {};
  if (auto fill = dyn_cast<linalg::FillOp>(op))
    return fill.value().getType() == getElementType(fill.output())
               ? fill.value()
               : Value();
  Block *body = structured.getBlock();
  Value yielded = body->getTerminator()->getOperand(0);
  bool isFill = structured.getNumDpsInputs() == 0 &&
                llvm::hasSingleElement(*body) &&
                yielded.getParentBlock() != body &&
                structured.getIndexingMapsArray().back().isPermutation();
  return isFill ? yielded : Value();
}

std::optional<double> matchUniformConstant(Value value) {
  if (Value scalar = matchFill(value.getDefiningOp()))
    value = scalar;
  APFloat constant(0.0);
  if (!matchPattern(value, m_ConstantFloat(&constant)))
    return std::nullopt;
  return constant.convertToDouble();
}

} // namespace sgrad
