//===- SparseNest.cpp - One result of a sparse linalg op ------------------===//

#include "SparseNest.h"
#include "NestBuilder.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Ops/SparseOps.h"

using namespace mlir;

namespace sgrad {

Value SparseNest::getTerm() const {
  if (Operation *step = fold)
    return step->getOperand(step->getOperand(0) ==
                            linalg::LinalgOp(op).getRegionOutputArgs()[index]);
  if (accumulation && accumulation->term)
    return accumulation->term;
  return linalg::LinalgOp(op).getBlock()->getTerminator()->getOperand(index);
}

bool SparseNest::reads(OpOperand *operand) const {
  Value argument = linalg::LinalgOp(op).getMatchingBlockArgument(operand);
  return !argument.use_empty() || argument == presence;
}

OpOperand *SparseNest::getInit() const {
  return linalg::LinalgOp(op).getDpsInitOperand(index);
}

Value SparseNest::build(Emitter &b, RankedTensorType type) const {
  return NestBuilder(b, *this).build(type);
}

bool isKnownZero(Value value) {
  if (auto listed = value.getDefiningOp<CreateCooOp>())
    return listed.getValues().getType().getShape().front() == 0;
  Value scalar = matchFill(value.getDefiningOp());
  return matchUniformConstant(value) == 0.0 ||
         matchPattern(scalar ? scalar : value, m_Zero());
}

Value buildEmptySparse(Emitter &b, Exprs sizes, Type type) {
  unsigned rank = getSparseRank(type);
  Sizes dynamic;
  for (auto [size, declared] :
       llvm::zip_equal(sizes, cast<ShapedType>(type).getShape()))
    if (ShapedType::isDynamic(declared))
      dynamic.push_back(size);
  Value indices = b.empty({rank, 0}, b.getI64Type());
  Value values = b.empty(join({Expr(0), sizes.drop_front(rank)}),
                         getElementTypeOrSelf(type));
  return CreateCooOp::create(b, type, indices, values,
                             b.materializeIndices(dynamic));
}

Value storeAll(Emitter &b, Value dense, Type type) {
  if (!isSparse(type))
    return b.cast(dense, type);
  unsigned rank = getSparseRank(type);
  Sizes sizes = b.getSizes(dense);
  SparseParts parts{
      buildFullPattern(b, Exprs(sizes).take_front(rank)), {}, rank};
  parts.values = b.view(
      dense, join({parts.getNumEntries(b), Exprs(sizes).drop_front(rank)}));
  return parts.assemble(b, type);
}

} // namespace sgrad
