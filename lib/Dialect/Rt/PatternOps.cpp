//===- PatternOps.cpp - Ops on patterns -----------------------------------===//

#include "SparseGrad/Dialect/Rt/PatternOps.h"
#include "SparseGrad/Dialect/ReverseSweep.h"
#include "SparseGrad/Dialect/SparseParts.h"

using namespace mlir;

namespace sgrad {
namespace rt {

LogicalResult DisassembleOp::fold(FoldAdaptor,
                                  SmallVectorImpl<OpFoldResult> &results) {
  auto source = getX().getDefiningOp<AssembleOp>();
  if (!source || source.getValues().getType() != getValues().getType())
    return failure();
  results.append(source->operand_begin(), source->operand_end());
  return success();
}

LogicalResult DisassembleOp::buildVjp(ReverseSweep &sweep) {
  sweep.accumulate(getX(),
                   AssembleOp::create(sweep.getEmitter(), getX().getType(),
                                      getPattern(), sweep.lookup(getValues())));
  return success();
}

LogicalResult AssembleOp::buildVjp(ReverseSweep &sweep) {
  sweep.accumulate(
      getValues(),
      SparseParts::of(sweep.getEmitter(), sweep.lookup(*this)).values);
  return success();
}

OpFoldResult UniteOp::fold(FoldAdaptor) {
  return getLhs() == getRhs() ? getLhs() : Value();
}

OpFoldResult IntersectOp::fold(FoldAdaptor) {
  if (getLhs() == getRhs())
    return getLhs();
  // The gradient of a product of two sparse tensors meets each of them again.
  if (auto inner = getLhs().getDefiningOp<IntersectOp>();
      inner && llvm::is_contained(inner->getOperands(), getRhs()))
    return getLhs();
  return {};
}

OpFoldResult AreEqualOp::fold(FoldAdaptor) {
  return getLhs() == getRhs() ? BoolAttr::get(getContext(), true) : BoolAttr();
}

OpFoldResult AlignOp::fold(FoldAdaptor) {
  return getFrom() == getTo() && getValues().getType() == getType()
             ? getValues()
             : Value();
}

LogicalResult AlignOp::buildVjp(ReverseSweep &sweep) {
  sweep.accumulate(getValues(),
                   AlignOp::create(sweep.getEmitter(), getType(),
                                   sweep.lookup(*this), getTo(), getFrom()));
  return success();
}

OpFoldResult SitesOp::fold(FoldAdaptor) {
  auto source = getRulebook().getDefiningOp<RulebookOp>();
  return source && (source.getSubm() || !getOutput()) ? source.getSites()
                                                      : Value();
}

OpFoldResult WindowSizeOp::fold(FoldAdaptor) {
  auto source = getRulebook().getDefiningOp<RulebookOp>();
  return source ? source.getWindow()[getDim()] : Value();
}

} // namespace rt

void rt::RtDialect::addPatternOps() {
  addOperations<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Rt/PatternOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Rt/PatternOps.cpp.inc"
