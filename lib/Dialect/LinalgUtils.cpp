//===- LinalgUtils.cpp - Reading structured ops ---------------------------===//

#include "SparseGrad/Dialect/LinalgUtils.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace sgrad {

Sizes getLoopSizes(Emitter &b, linalg::LinalgOp op) {
  Sizes sizes(op.getNumLoops());
  // Outputs first: their sizes are known without computing any input.
  for (OpOperand &operand : llvm::reverse(op->getOpOperands())) {
    AffineMap map = op.getMatchingIndexingMap(&operand);
    for (auto [dim, subscript] : llvm::enumerate(map.getResults())) {
      auto loop = dyn_cast<AffineDimExpr>(subscript);
      if (loop && (sizes[loop.getPosition()].isUnknown() ||
                   ShapedType::isStatic(op.getShape(&operand)[dim])))
        sizes[loop.getPosition()] = b.getSize(operand.get(), dim);
    }
  }
  return sizes;
}

static Expr evaluate(AffineExpr expr, Exprs indices) {
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return indices[dim.getPosition()];
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Expr lhs = evaluate(binary.getLHS(), indices);
  Expr rhs = evaluate(binary.getRHS(), indices);
  auto floorDiv = [&](Expr x) { return select(x < 0, x - (rhs - 1), x) / rhs; };
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return lhs + rhs;
  case AffineExprKind::Mul:
    return lhs * rhs;
  case AffineExprKind::FloorDiv:
    return floorDiv(lhs);
  case AffineExprKind::CeilDiv:
    return floorDiv(lhs + (rhs - 1));
  default:
    return lhs - floorDiv(lhs) * rhs;
  }
}

Sizes evaluate(AffineMap map, Exprs indices) {
  Sizes results;
  for (AffineExpr expr : map.getResults())
    results.push_back(evaluate(expr, indices));
  return results;
}

Values inlineBody(Emitter &b, linalg::LinalgOp op, Exprs indices,
                  IRMapping &mapping) {
  auto getIndex = [&](linalg::IndexOp index) {
    return b.materialize(indices[index.getDim()], b.getIndexType());
  };
  for (Operation &nested : op.getBlock()->without_terminator()) {
    if (auto index = dyn_cast<linalg::IndexOp>(nested)) {
      mapping.map(index.getResult(), getIndex(index));
      continue;
    }
    b.clone(nested, mapping);
  }
  return llvm::map_to_vector(
      op.getBlock()->getTerminator()->getOperands(),
      [&](Value value) { return mapping.lookupOrDefault(value); });
}

Operation *getCombiner(linalg::LinalgOp op, unsigned index) {
  BlockArgument total =
      op.getMatchingBlockArgument(op.getDpsInitOperand(index));
  Operation *combiner =
      op.getBlock()->getTerminator()->getOperand(index).getDefiningOp();
  if (!isa_and_present<arith::AddFOp, arith::MulFOp, arith::MaximumFOp,
                       arith::MinimumFOp, arith::AddIOp, arith::MulIOp,
                       arith::MaxSIOp, arith::MinSIOp, arith::AndIOp,
                       arith::OrIOp>(combiner) ||
      !combiner->hasOneUse() || !total.hasOneUse() ||
      *total.user_begin() != combiner)
    return nullptr;
  return combiner;
}

TypedAttr getNeutralElement(Operation *combiner) {
  Type type = combiner->getResult(0).getType();
  if (!type.isIndex())
    return *arith::getNeutralElement(combiner);
  // Upstream would ask for the width of an `index`.
  return IntegerAttr::get(type,
                          TypeSwitch<Operation *, int64_t>(combiner)
                              .Case([](arith::MulIOp) { return 1; })
                              .Case([](arith::AndIOp) { return -1; })
                              .Case([](arith::MaxSIOp) { return INT64_MIN; })
                              .Case([](arith::MinSIOp) { return INT64_MAX; })
                              .Default(int64_t(0)));
}

} // namespace sgrad
