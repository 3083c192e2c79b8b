//===- Formulas.cpp - Tensors as formulas of their indices ----------------===//

#include "Formulas.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

linalg::GenericOp asFormula(Operation *op) {
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  bool isFormula = generic && generic.getNumResults() == 1 &&
                   generic.getIndexingMapsArray().back().isIdentity() &&
                   generic.getRegionOutputArgs().front().use_empty() &&
                   generic.getBody()->getOps<scf::ForOp>().empty();
  return isFormula ? generic : nullptr;
}

bool isRowGather(Operation *op) {
  linalg::GenericOp generic = asFormula(op);
  if (!generic || generic.getNumDpsInputs() != 1 || generic.getNumLoops() < 2)
    return false;
  Value yielded = generic.getBody()->getTerminator()->getOperand(0);
  auto read = yielded.getDefiningOp<rt::ReadOp>();
  AffineMap map = generic.getIndexingMapsArray().front();
  if (!read || read.getIndices().size() != generic.getNumLoops() ||
      map.getNumResults() != 1 || !map.isFunctionOfDim(0))
    return false;
  for (auto [dim, index] :
       llvm::drop_begin(llvm::enumerate(read.getIndices()))) {
    auto loop = index.getDefiningOp<linalg::IndexOp>();
    if (!(loop && loop.getDim() == dim) && !matchPattern(index, m_Zero()))
      return false;
  }
  return true;
}

bool isReindexing(Operation *op) {
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return slice.getDroppedDims().none();
  return isa<rt::ViewOp, tensor::CastOp>(op);
}

Expr buildIteration(Emitter &b, linalg::GenericOp op, Exprs indices,
                    function_ref<Expr(Value, Exprs)> read, IRMapping mapping) {
  for (OpOperand *input : op.getDpsInputOperands()) {
    BlockArgument argument = op.getMatchingBlockArgument(input);
    if (op.isScalar(input)) {
      mapping.map(argument, input->get());
    } else if (!argument.use_empty()) {
      Sizes at = evaluate(op.getMatchingIndexingMap(input), indices);
      mapping.map(argument,
                  b.materialize(read(input->get(), at), argument.getType()));
    }
  }
  return b.wrap(inlineBody(b, op, indices, mapping).front());
}

void dropUnitReduction(linalg::GenericOp generic) {
  Operation *op = generic;
  if (generic.getNumResults() != 1 || !generic.getNumReductionLoops())
    return;
  unsigned rank = generic.getNumParallelLoops();
  SmallVector<int64_t> ranges = generic.getStaticLoopRanges();
  Value output = generic.getOutputs().front();
  Value initial = matchFill(output.getDefiningOp());
  if (!initial ||
      llvm::any_of(llvm::drop_begin(ranges, rank),
                   [](int64_t size) { return size != 1; }) ||
      generic.getIndexingMapsArray().back() !=
          AffineMap::getMultiDimIdentityMap(ranges.size(), op->getContext())
              .getMajorSubMap(rank))
    return;
  Emitter b(op);
  Value result = b.generate(b.getSizes(output), [&](Exprs outer) {
    Sizes indices = join({outer, Sizes(ranges.size() - rank, 0)});
    IRMapping mapping;
    mapping.map(generic.getRegionOutputArgs().front(), initial);
    auto read = [&](Value tensor, Exprs at) { return b.at(tensor, at); };
    return buildIteration(b, generic, indices, read, mapping);
  });
  replaceOp(op, b.cast(result, output.getType()));
}

} // namespace sgrad
