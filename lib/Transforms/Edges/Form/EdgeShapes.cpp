//===- EdgeShapes.cpp - Shapes in which edge tensors fuse -----------------===//

#include "EdgeShapes.h"
#include "EdgeValues.h"
#include "Formulas.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

/// A loop over [heads x width] would divide its index to find the head. So an
/// op that reads a flattened tensor works in the original shape instead, and
/// its result is flattened.
static void refineShape(Operation *op, const EqualSizes &equal,
                        DenseSet<Value> &perEdge) {
  auto scatter = dyn_cast<rt::ScatterOp>(op);
  linalg::GenericOp generic = asFormula(op);
  Values operands;
  if (scatter && scatter.getAxis() == 0)
    operands = {scatter.getUpdates()};
  else if (generic && !generic.hasIndexSemantics() &&
           llvm::all_equal(generic.getIndexingMapsArray()))
    operands = generic.getInputs();
  Value fine;
  for (Value operand : operands)
    if (auto view = operand.getDefiningOp<rt::ViewOp>();
        view && perEdge.contains(operand) &&
        getRank(view.getX()) > getRank(fine ? fine : operand))
      fine = view.getX();
  if (!fine)
    return;

  Emitter b(op);
  Operation *previous = op->getPrevNode();
  Sizes sizes = b.getSizes(fine), coarse = b.getSizes(operands.front());
  if (!equal.keepsRows(sizes, coarse))
    return;
  Value result;
  if (scatter) {
    coarse.front() = b.wrap(scatter.getSize());
    result = b.scatter(scatter.getIndices(), fine, coarse.front(), 0,
                       getCombinerOfKind(scatter.getKind()));
  } else {
    for (Value &operand : operands)
      operand = b.view(operand, sizes);
    result = b.map(operands, [&](Exprs in) {
      IRMapping mapping;
      for (auto [argument, element] :
           llvm::zip(generic.getBody()->getArguments(), in))
        mapping.map(argument, b.materialize(element));
      return b.wrap(inlineBody(b, generic, {}, mapping).front());
    });
  }
  result = b.cast(b.view(result, coarse), op->getResult(0).getType());
  for (Operation *built = previous->getNextNode(); built != op;
       built = built->getNextNode())
    if (givesRowPerEdge(built, perEdge))
      perEdge.insert(built->getResult(0));
  perEdge.erase(op->getResult(0));
  replaceOp(op, result);
}

void refineEdgeShapes(Block &block, EqualSizes sizes) {
  if (!block.getOps<rt::ScatterOp>().empty())
    for (auto op :
         llvm::make_early_inc_range(block.getOps<linalg::GenericOp>()))
      dropUnitReduction(op);
  DenseSet<Value> perEdge;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    sizes.learnFrom(&op);
    if (givesRowPerEdge(&op, perEdge))
      perEdge.insert(op.getResult(0));
    refineShape(&op, sizes, perEdge);
  }
}

/// Whether `op` adds up the rows of its one input, and perhaps more.
static bool sumsRows(linalg::GenericOp op) {
  if (op.getNumDpsInputs() != 1 || op.getNumResults() != 1 ||
      op.getBody()->getOperations().size() != 2)
    return false;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  return isa_and_present<arith::AddFOp>(getCombiner(op, 0)) &&
         !op.getBody()->getArgument(0).use_empty() &&
         maps[0].getNumResults() > 1 &&
         isa<AffineDimExpr>(maps[0].getResult(0)) &&
         maps[0].isProjectedPermutation(/*allowZeroInResults=*/true) &&
         !maps[1].isFunctionOfDim(maps[0].getDimPosition(0));
}

bool sumByNodeFirst(Block &block, EqualSizes sizes) {
  if (block.getOps<rt::ScatterOp>().empty() ||
      llvm::none_of(block.getOps<linalg::GenericOp>(), sumsRows))
    return false;
  EdgeValues values(block);
  // A scatter that has run has checked its indices, so no row is left out.
  llvm::MapVector<Value, Value> numNodes;
  bool isChanged = false;
  for (Operation &op : block) {
    sizes.learnFrom(&op);
    if (auto scatter = dyn_cast<rt::ScatterOp>(op); values.isSegmented(&op))
      numNodes.insert({scatter.getIndices(), scatter.getSize()});
    auto sum = dyn_cast<linalg::GenericOp>(op);
    if (!sum || !sumsRows(sum) || !values.isPerEdge(sum.getOperand(0)) ||
        !values.isRecomputed(sum.getOperand(0)))
      continue;
    Emitter b(sum);
    Value messages = sum.getOperand(0);
    for (auto [list, size] : numNodes) {
      if (!sizes.areEqual(b.getSize(list, 0), b.getSize(messages, 0)))
        continue;
      sum.setOperand(0, b.scatter(list, messages, b.wrap(size)));
      isChanged = true;
      break;
    }
  }
  return isChanged;
}

} // namespace sgrad
