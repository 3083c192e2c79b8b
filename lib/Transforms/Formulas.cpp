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

/// The read that `op` yields, if that is of a row which its one input picks.
static rt::ReadOp matchPickedRow(Operation *op) {
  linalg::GenericOp generic = asFormula(op);
  if (!generic || generic.getNumDpsInputs() != 1)
    return nullptr;
  Value yielded = generic.getBody()->getTerminator()->getOperand(0);
  auto read = yielded.getDefiningOp<rt::ReadOp>();
  AffineMap map = generic.getIndexingMapsArray().front();
  if (!read || read.getIndices().size() != generic.getNumLoops() ||
      map.getNumResults() != 1 || !map.isFunctionOfDim(0))
    return nullptr;
  for (auto [dim, index] :
       llvm::drop_begin(llvm::enumerate(read.getIndices()))) {
    auto loop = index.getDefiningOp<linalg::IndexOp>();
    if (!(loop && loop.getDim() == dim) &&
        !(matchPattern(index, m_Zero()) &&
          generic.getStaticLoopRanges()[dim] == 1))
      return nullptr;
  }
  return read;
}

bool isRowGather(Operation *op) {
  return matchPickedRow(op) && getRank(op->getResult(0)) > 1;
}

std::optional<Gather> Gather::match(Operation *op) {
  rt::ReadOp read = matchPickedRow(op);
  if (!read ||
      !isa<AffineDimExpr>(
          cast<linalg::GenericOp>(op).getIndexingMapsArray()[0].getResult(0)))
    return std::nullopt;
  Value index = read->getBlock()->getArgument(0);
  auto row = read.getIndices().front().getDefiningOp<arith::IndexCastOp>();
  auto guard = read.getGuard().getDefiningOp<arith::CmpIOp>();
  auto tests = [&](arith::CmpIPredicate predicate, unsigned side) {
    return guard && guard.getPredicate() == predicate &&
           guard->getOperand(side) == index &&
           matchPattern(guard->getOperand(1 - side), m_Zero());
  };
  // Folding moves the constant to the right.
  bool isGuarded = tests(arith::CmpIPredicate::sle, 1) ||
                   tests(arith::CmpIPredicate::sge, 0);
  if (!row || row.getIn() != index ||
      !(index.getType().isInteger(32) || index.getType().isInteger(64)) ||
      !(isGuarded || matchPattern(read.getGuard(), m_One())))
    return std::nullopt;
  return Gather{read.getX(), op->getOperand(0), isGuarded};
}

Value Gather::build(Emitter &b) const {
  return b.generate(
      replaceAt(b.getSizes(table), 0, b.getSize(list, 0)), [&](Exprs i) {
        Expr row = b.at(list, i[0]);
        return b.read(table, replaceAt(i, 0, row), isGuarded ? row >= 0 : true);
      });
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

void eraseIfCopy(linalg::GenericOp op) {
  Block *body = op.getBody();
  if (op.getNumResults() != 1 || op.getNumDpsInputs() != 1 ||
      !llvm::hasSingleElement(*body) ||
      body->getTerminator()->getOperand(0) != body->getArgument(0))
    return;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  if (maps[0] == maps[1] && maps[0].isPermutation() &&
      isa<TensorType>(op.getInputs()[0].getType()))
    replaceOp(op, Emitter(op).cast(op.getInputs()[0], op.getType(0)));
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
