//===- PassSupport.cpp - What the passes share ----------------------------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/Decomposer.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace sgrad {

FunctionType getHostType(Operation *function) {
  return cast<FunctionType>(
      function->getAttrOfType<TypeAttr>(rt::RtDialect::kSignatureAttr)
          .getValue());
}

unsigned getNumForwardArguments(Operation *suspend) {
  unsigned count = 0;
  for (Type type :
       getHostType(suspend->getParentOp())
           .getInputs()
           .take_front(cast<rt::SuspendOp>(suspend).getNumArguments()))
    count += getNumParts(type);
  return count;
}

ArrayRef<int64_t> getWritableArguments(Operation *function) {
  auto positions =
      function->getAttrOfType<DenseI64ArrayAttr>(rt::RtDialect::kWritableAttr);
  return positions ? positions.asArrayRef() : ArrayRef<int64_t>();
}

bool isWritableArgument(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  return argument && llvm::is_contained(getWritableArguments(
                                            argument.getOwner()->getParentOp()),
                                        argument.getArgNumber());
}

llvm::SetVector<Value> getInputs(Operation *op) {
  llvm::SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return inputs;
}

void eraseDeadOps(Operation *root) {
  root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != root && isOpTriviallyDead(op))
      op->erase();
  });
}

LogicalResult eraseKeepingChecks(Operation *root,
                                 ArrayRef<Operation *> replaced) {
  DenseSet<Operation *> bypassed(llvm::from_range, replaced);
  // Last op first: an op's checks ask for the sizes of earlier ops' results.
  WalkResult walk = root->walk<WalkOrder::PostOrder, ReverseIterator>(
      [&](Operation *op) -> WalkResult {
        if (!bypassed.erase(op) ||
            !llvm::all_of(op->getUsers(), llvm::IsaPred<tensor::DimOp>))
          return success();
        for (Value operand : op->getOperands())
          bypassed.insert(operand.getDefiningOp());
        // Of an op whose results are unused, this builds only the checks.
        if (auto checked = dyn_cast<DecomposableOpInterface>(op);
            checked && llvm::all_of(op->getUsers(), [](Operation *user) {
              return cast<tensor::DimOp>(user).getConstantIndex();
            }))
          return Decomposer::run(checked, /*forAutodiff=*/true);
        if (isOpTriviallyDead(op))
          op->erase();
        return success();
      });
  eraseDeadOps(root);
  return failure(walk.wasInterrupted());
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
