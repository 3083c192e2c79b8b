//===- SupportOps.cpp - Buffers, checks and loops -------------------------===//

#include "SparseGrad/Dialect/Rt/SupportOps.h"
#include "SparseGrad/Dialect/Decomposer.h"
#include "SparseGrad/Dialect/ReverseSweep.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace sgrad {
namespace rt {

Operation *RtDialect::materializeConstant(OpBuilder &builder, Attribute value,
                                          Type type, Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

OpFoldResult ViewOp::fold(FoldAdaptor) {
  // With as many elements, one dynamic size follows from the others.
  RankedTensorType type = getType();
  if (getX().getType() == type && type.getNumDynamicDims() <= 1 &&
      !llvm::is_contained(type.getShape(), 0))
    return getX();
  auto first = getX().getDefiningOp<ViewOp>();
  if (!first)
    return {};
  getXMutable().assign(first.getX());
  return getResult();
}

LogicalResult ViewOp::buildVjp(ReverseSweep &sweep) {
  Emitter &b = sweep.getEmitter();
  sweep.accumulate(getX(), b.view(sweep.lookup(*this), b.getSizes(getX())));
  return success();
}

Values TakeOp::decompose(Decomposer &b) {
  Sizes sizes =
      replaceAt(b.getSizes(getX()), getAxis(), b.getSize(getIndices(), 0));
  return {b.generate(sizes, [&](Exprs i) {
    Expr index = b.at(getIndices(), i[getAxis()]);
    return b.read(getX(), replaceAt(i, getAxis(), index),
                  getGuarded() ? index >= 0 : true);
  })};
}

LogicalResult TakeOp::buildVjp(ReverseSweep &sweep) {
  Emitter &b = sweep.getEmitter();
  sweep.accumulate(getX(), b.scatter(getIndices(), sweep.lookup(*this),
                                     b.getSize(getX(), getAxis()), getAxis()));
  return success();
}

} // namespace rt

void rt::RtDialect::addSupportOps() {
  addOperations<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Rt/SupportOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Rt/SupportOps.cpp.inc"
