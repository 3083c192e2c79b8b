//===- Evaluator.cpp - An element of a recomputed tensor ------------------===//

#include "Evaluator.h"
#include "Formulas.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

Expr Evaluator::evaluate(Value tensor, Exprs indices) {
  SmallVector<std::pair<void *, int64_t>> key{{tensor.getAsOpaquePointer(), 0}};
  for (Expr index : indices)
    key.emplace_back(index.getValue().getAsOpaquePointer(),
                     index.getInteger().value_or(0));
  Expr &element = known[key];
  if (element.isUnknown())
    element = isRecomputed(tensor) ? build(tensor.getDefiningOp(), indices)
              : read               ? read(tensor, indices)
                                   : b.read(tensor, indices);
  return element;
}

void Evaluator::evaluate(linalg::GenericOp op, OpOperand *input,
                         Exprs indices) {
  Value tensor = input->get();
  if (matchFill(tensor.getDefiningOp()))
    return;
  BlockArgument argument = op.getMatchingBlockArgument(input);
  if (!argument.use_empty())
    argument.replaceAllUsesWith(b.materialize(
        evaluate(tensor,
                 sgrad::evaluate(op.getMatchingIndexingMap(input), indices)),
        argument.getType()));
  // The operand stays for its sizes, but without data.
  input->set(
      outside.cast(outside.empty(outside.getSizes(tensor), argument.getType()),
                   tensor.getType()));
}

Sizes enterBody(Emitter &b, linalg::GenericOp op) {
  b.setInsertionPointToStart(op.getBody());
  Sizes indices;
  for (unsigned loop : llvm::seq(op.getNumLoops()))
    indices.push_back(b.wrap(linalg::IndexOp::create(b, loop)));
  return indices;
}

/// The indices in the shape `to` of the element at `indices` in the shape
/// `from`. Dimensions that the two share keep their index, which spares a
/// division.
Sizes Evaluator::reshape(Exprs indices, Exprs from, Exprs to) const {
  Sizes leading, trailing;
  bool isShared = sizes.keepsRows(from, to);
  for (; isShared; isShared = !from.empty() && !to.empty() &&
                              sizes.areEqual(from.front(), to.front())) {
    leading.push_back(indices.consume_front());
    from.consume_front();
    to.consume_front();
  }
  while (!from.empty() && !to.empty() &&
         sizes.areEqual(from.back(), to.back())) {
    trailing.insert(trailing.begin(), indices.consume_back());
    from.consume_back();
    to.consume_back();
  }
  return join({leading, delinearize(linearize(indices, from), to), trailing});
}

Expr Evaluator::build(Operation *op, Exprs indices) {
  if (isa<tensor::CastOp>(op))
    return evaluate(op->getOperand(0), indices);
  if (auto view = dyn_cast<rt::ViewOp>(op))
    return evaluate(view.getX(), reshape(indices, outside.getSizes(view),
                                         outside.getSizes(view.getX())));
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op)) {
    Sizes inner;
    for (auto [index, offset, stride] : llvm::zip_equal(
             indices, slice.getMixedOffsets(), slice.getMixedStrides()))
      inner.push_back(b.wrapMixed(offset) + index * b.wrapMixed(stride));
    return evaluate(slice.getSource(), inner);
  }

  return buildIteration(
      b, cast<linalg::GenericOp>(op), indices,
      [&](Value tensor, Exprs at) { return evaluate(tensor, at); });
}

} // namespace sgrad
