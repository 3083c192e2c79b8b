//===- Tiler.cpp - An edge program on a run of edges ----------------------===//

#include "Tiler.h"
#include "Edges/Rows.h"
#include "Lower/Halves.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/RowForm.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace sgrad {

Tiler::Tiler(Emitter &b, rt::EdgesOp op, Expr begin, Expr count)
    : b(b), op(op), begin(begin), count(count), inputs(op.describeInputs()) {
  for (auto [input, argument] :
       llvm::zip_equal(inputs, op.getBody()->getArguments()))
    if (input.side.kind == rt::Side::Shared)
      argument.replaceAllUsesWith(input.tensor);
}

Values Tiler::build() {
  Values values;
  for (auto [result, value] :
       llvm::zip_equal(op.describeResults(), op.getYielded()))
    values.push_back(result.side.kind == rt::Side::Shared
                         ? tile(value.getDefiningOp()).front()
                         : getRows(value));
  return values;
}

/// A value that is the same for all edges. The region may make a blank one.
Value Tiler::getShared(Value value) {
  Operation *source = value.getDefiningOp();
  if (!source || !op->isProperAncestor(source))
    return value;
  Values operands = llvm::map_to_vector(
      source->getOperands(), [&](Value operand) { return getShared(operand); });
  return clone(b, source, source->getResultTypes(), operands)->getResult(0);
}

Value Tiler::gather(const rt::EdgesInput &input) {
  // The table is not widened as a whole.
  Value narrow = matchWidened(input.tensor),
        table = narrow ? narrow : input.tensor;
  Value list = load(input.side.list, /*isOptional=*/false);
  Emitter outside(op);
  Sizes sizes{count}, tableSizes = outside.getSizes(table);
  for (Expr size : llvm::drop_begin(tableSizes))
    sizes.push_back(size.getValue() ? b.wrap(size.getValue()) : size);
  return b.generate(sizes, [&](Exprs i) {
    // The prefetcher looks for a `read` of the list.
    Expr row = b.read(list, i[0]);
    return convert(b,
                   b.read(table, replaceAt(i, 0, row),
                          input.side.kind == rt::Side::Node ? true : row >= 0),
                   getElementType(input.tensor));
  });
}

Value Tiler::getRows(Value tensor) {
  if (Value known = rows.lookup(tensor))
    return known;
  if (auto argument = dyn_cast<BlockArgument>(tensor)) {
    const rt::EdgesInput &input = inputs[argument.getArgNumber()];
    Value loaded =
        input.side.isNode()
            ? gather(input)
            : load(input.tensor, input.side.kind == rt::Side::Optional);
    return rows[tensor] = b.cast(loaded, getRowsType(tensor));
  }
  Operation *inner = tensor.getDefiningOp();
  Values tiled = isa<scf::IfOp>(inner) ? tileBranch(inner) : tile(inner);
  for (auto [result, own] : llvm::zip_equal(inner->getResults(), tiled))
    rows[result] = b.cast(own, getRowsType(result));
  return rows[tensor];
}

Values Tiler::tileBranch(Operation *branch) {
  auto types =
      llvm::map_to_vector(branch->getResults(), [](Value result) -> Type {
        return getRowsType(result);
      });
  auto copy = scf::IfOp::create(b, types, branch->getOperand(0),
                                /*withElseRegion=*/true);
  for (auto [from, to] :
       llvm::zip_equal(branch->getRegions(), copy->getRegions())) {
    OpBuilder::InsertionGuard guard(b);
    llvm::SaveAndRestore scope(rows);
    b.setInsertionPointToStart(&to.front());
    scf::YieldOp::create(
        b, llvm::map_to_vector(from.front().getTerminator()->getOperands(),
                               [&](Value tensor) { return getRows(tensor); }));
  }
  return copy.getResults();
}

Value Tiler::multiply(rt::GemmOp product, Type type, ValueRange operands) {
  return clone(b, product.getOperation(), type, operands)->getResult(0);
}

Values Tiler::tile(Operation *inner) {
  RowForm form = *getRowForm(inner);
  Values operands;
  for (OpOperand &operand : inner->getOpOperands())
    operands.push_back(form.readsRows(operand) ? getRows(operand.get())
                                               : getShared(operand.get()));
  b.setLoc(inner->getLoc());
  Value result = inner->getResult(0);
  Type type = form.combiner ? result.getType() : getRowsType(result);
  if (auto product = dyn_cast<rt::GemmOp>(inner))
    return {multiply(product, type, operands)};
  if (isa<rt::PolynomialOp>(inner)) {
    auto types =
        llvm::map_to_vector(inner->getResults(), [](Value matrix) -> Type {
          return getRowsType(matrix);
        });
    return clone(b, inner, types, operands)->getResults();
  }
  if (isa<tensor::CastOp>(inner))
    return operands;
  if (auto empty = dyn_cast<tensor::EmptyOp>(inner)) {
    SmallVector<OpFoldResult> sizes = empty.getMixedSizes();
    sizes.front() = b.materialize(count);
    return {tensor::EmptyOp::create(b, sizes, getElementType(result))};
  }
  if (isa<rt::ViewOp>(inner)) {
    operands[1] = b.materialize(count);
    return clone(b, inner, type, operands)->getResults();
  }
  if (auto slice = dyn_cast<OffsetSizeAndStrideOpInterface>(inner)) {
    SmallVector<OpFoldResult> sizes = slice.getMixedSizes();
    sizes.front() = b.materialize(count);
    if (isa<tensor::ExtractSliceOp>(inner))
      return {tensor::ExtractSliceOp::create(b, operands[0],
                                             slice.getMixedOffsets(), sizes,
                                             slice.getMixedStrides())};
    return {tensor::InsertSliceOp::create(b, operands[0], operands[1],
                                          slice.getMixedOffsets(), sizes,
                                          slice.getMixedStrides())};
  }

  Operation *copy =
      clone(b, inner,
            ValueRange(operands).take_back(inner->getNumResults()).getTypes(),
            operands);
  OpBuilder::InsertionGuard guard(b);
  for (auto index : collect<linalg::IndexOp>(copy)) {
    if (index.getDim() != form.loop)
      continue;
    b.setInsertionPoint(index);
    replaceOp(
        index,
        b.materialize(begin + b.wrap(linalg::IndexOp::create(b, form.loop))));
  }
  return copy->getResults();
}

} // namespace sgrad
