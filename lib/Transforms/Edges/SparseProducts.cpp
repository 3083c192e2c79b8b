//===- SparseProducts.cpp - Edge programs that are sparse products --------===//

#include "SparseProducts.h"
#include "Formulas.h"
#include "Lower/Halves.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

/// The input of which `value`, in the region of `op`, is a view.
static std::optional<rt::EdgesInput> findInput(rt::EdgesOp op, Value value) {
  while (isa_and_present<rt::ViewOp, tensor::CastOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  if (auto argument = dyn_cast<BlockArgument>(value))
    return op.describeInputs()[argument.getArgNumber()];
  return std::nullopt;
}

static bool isColumn(Value tensor) {
  return llvm::all_of(
      cast<ShapedType>(tensor.getType()).getShape().drop_front(),
      [](int64_t size) { return size == 1; });
}

std::optional<WeightedSum> WeightedSum::match(rt::EdgesOp op) {
  rt::EdgesResult result = op.describeResults().front();
  Type element = result.type.getElementType();
  if (op.getNumResults() != 1 || !result.side.isNode() ||
      result.side.combiner != Combiner::Sum || result.type.getRank() < 2 ||
      !(element.isF32() || element.isF64()))
    return std::nullopt;

  Value rows = op.getYielded().front(), weights;
  if (linalg::GenericOp scaling = asFormula(rows.getDefiningOp())) {
    Block *body = scaling.getBody();
    auto product =
        body->getTerminator()->getOperand(0).getDefiningOp<arith::MulFOp>();
    if (!product || scaling.getNumDpsInputs() != 2 ||
        !std::is_permutation(product->operand_begin(), product->operand_end(),
                             body->args_begin()))
      return std::nullopt;
    SmallVector<OpOperand *> factors = scaling.getDpsInputOperands();
    if (!scaling.getMatchingIndexingMap(factors[0]).isIdentity())
      std::swap(factors[0], factors[1]);
    std::optional<rt::EdgesInput> column = findInput(op, factors[1]->get());
    if (!scaling.getMatchingIndexingMap(factors[0]).isIdentity() || !column ||
        column->side.kind != rt::Side::Listed || !isColumn(column->tensor))
      return std::nullopt;
    rows = factors[0]->get();
    weights = column->tensor;
  }
  // Generated code reads a table of a half type without widening all of it.
  std::optional<rt::EdgesInput> table = findInput(op, rows);
  if (!table || !table->side.isNode() || matchWidened(table->tensor))
    return std::nullopt;
  return WeightedSum{op, table->tensor, table->side.list, result.side.list,
                     weights};
}

void SparseProducts::replace(WeightedSum sum, const EqualSizes &sizes) {
  Emitter b(sum.op);
  Value result = sum.op.getResult(0);
  Sizes resultSizes = b.getSizes(result);
  Expr numTargets = resultSizes.front(), numSources = b.getSize(sum.table, 0);
  auto find = [&](Value rows, Value columns, Expr numRows, Expr numColumns) {
    const auto *found = llvm::find_if(graphs, [&](rt::GraphOp graph) {
      return graph.getRows() == rows && graph.getColumns() == columns &&
             sizes.areEqual(b.wrap(graph.getNumRows()), numRows) &&
             sizes.areEqual(b.wrap(graph.getNumColumns()), numColumns);
    });
    return found == graphs.end() ? nullptr : *found;
  };
  rt::GraphOp graph = find(sum.sources, sum.targets, numSources, numTargets);
  bool isTransposed = graph;
  if (!graph)
    graph = find(sum.targets, sum.sources, numTargets, numSources);
  if (!graph)
    graph = graphs.emplace_back(rt::GraphOp::create(
        b, b.getType<PatternType>(), getTensorType(Expr(), b.getI32Type()),
        sum.targets, sum.sources, b.materialize(numTargets),
        b.materialize(numSources)));

  Type element = getElementType(result);
  Value values = sum.weights
                     ? Gather{b.view(sum.weights, b.wrap(sum.op.getCount())),
                              graph.getEdges(), /*isGuarded=*/false}
                           .build(b)
                     : b.fill(b.getSizes(graph.getEdges()), element, 1);
  Expr width = product(Exprs(resultSizes).drop_front());
  Value sums = rt::SpmmOp::create(
      b, getTensorType({numTargets, width}, element), graph.getPattern(),
      values, b.view(sum.table, {numSources, width}), Value(), isTransposed);
  replaceOp(sum.op, b.cast(b.view(sums, resultSizes), result.getType()));
}

} // namespace sgrad
