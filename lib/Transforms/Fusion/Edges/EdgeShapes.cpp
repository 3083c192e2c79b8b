//===- EdgeShapes.cpp - Shapes in which edge tensors fuse -----------------===//

#include "EdgeShapes.h"
#include "Analysis/EdgeValues.h"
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

} // namespace sgrad
