//===- IndexNotation.cpp - Formulas of indices as linalg.generic ----------===//

#include "SparseGrad/Dialect/Emitter.h"
#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;

namespace sgrad {

/// The body comes first, in a detached block, since it decides the operands.
struct Emitter::Nest {
  Nest(Emitter &b, Exprs sizes, Exprs reducedSizes)
      : b(b), loopSizes(join({sizes, reducedSizes})), numParallel(sizes.size()),
        outside(b.saveInsertionPoint()),
        enclosing(std::exchange(b.nest, this)) {
    b.setInsertionPointToStart(body.get());
    for (size_t loop : llvm::seq(loopSizes.size()))
      indices.push_back(b.wrap(linalg::IndexOp::create(b, loop)));
  }

  Exprs getOuter() const { return Exprs(indices).take_front(numParallel); }
  Exprs getInner() const { return Exprs(indices).drop_front(numParallel); }

  /// Null unless each subscript is a loop's index or a literal.
  AffineMap getMap(Exprs subscripts) const;
  Value addInput(Value tensor, AffineMap map);
  /// Yields `results`, which start from the scalars `initial` if there are any.
  Values finish(ValueRange results, ValueRange initial);

  Emitter &b;
  Sizes loopSizes, indices;
  size_t numParallel;
  InsertPoint outside;
  Nest *enclosing;
  std::unique_ptr<Block> body = std::make_unique<Block>();
  Values inputs;
  SmallVector<AffineMap> maps;
};

AffineMap Emitter::Nest::getMap(Exprs subscripts) const {
  SmallVector<AffineExpr> results;
  for (Expr subscript : subscripts) {
    if (std::optional<int64_t> literal = subscript.getInteger())
      results.push_back(b.getAffineConstantExpr(*literal));
    else if (auto loop = subscript.getValue().getDefiningOp<linalg::IndexOp>())
      results.push_back(b.getAffineDimExpr(loop.getDim()));
    else
      return {};
  }
  return AffineMap::get(loopSizes.size(), 0, results, b.getContext());
}

Value Emitter::Nest::addInput(Value tensor, AffineMap map) {
  for (size_t i : llvm::seq(inputs.size()))
    if (inputs[i] == tensor && maps[i] == map)
      return body->getArgument(i);
  inputs.push_back(tensor);
  maps.push_back(map);
  return body->insertArgument(inputs.size() - 1, getElementType(tensor),
                              b.getLoc());
}

Values Emitter::Nest::finish(ValueRange results, ValueRange initial) {
  linalg::YieldOp::create(b, results);
  b.restoreInsertionPoint(outside);
  b.nest = enclosing;

  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*body)))
    if (isOpTriviallyDead(&op))
      op.erase();
  for (size_t i = inputs.size(); i-- > 0;) {
    if (!body->getArgument(i).use_empty())
      continue;
    body->eraseArgument(i);
    inputs.erase(inputs.begin() + i);
    maps.erase(maps.begin() + i);
  }

  // A loop takes its size from an operand, if need be from one without data.
  auto isCovered = [&](size_t loop) {
    return llvm::any_of(
        maps, [&](AffineMap map) { return map.isFunctionOfDim(loop); });
  };
  AffineMap all = b.getMultiDimIdentityMap(loopSizes.size());
  for (size_t loop : llvm::seq(numParallel, loopSizes.size()))
    if (!isCovered(loop))
      addInput(b.empty(loopSizes[loop], b.getI1Type()), all.getSubMap(loop));

  Exprs sizes = Exprs(loopSizes).take_front(numParallel);
  Values outputs;
  for (auto [i, type] : llvm::enumerate(results.getTypes())) {
    if (initial.empty())
      body->addArgument(type, b.getLoc());
    outputs.push_back(initial.empty()
                          ? b.empty(sizes, type)
                          : b.fill(sizes, type, b.wrap(initial[i])));
    maps.push_back(AffineMap::get(loopSizes.size(), 0,
                                  all.getResults().take_front(numParallel),
                                  b.getContext()));
  }
  SmallVector<utils::IteratorType> iterators(numParallel,
                                             utils::IteratorType::parallel);
  iterators.resize(loopSizes.size(), utils::IteratorType::reduction);
  auto generic = linalg::GenericOp::create(b, TypeRange(outputs), inputs,
                                           outputs, maps, iterators);
  generic.getRegion().push_back(body.release());
  return generic.getResults();
}

Value Emitter::generate(Exprs sizes, function_ref<Expr(Exprs)> element) {
  Nest loops(*this, sizes, {});
  Value result = materialize(element(loops.getOuter()));
  return loops.finish(result, {}).front();
}

Expr combine(Combiner combiner, Expr lhs, Expr rhs) {
  switch (combiner) {
  case Combiner::Sum:
    // As in a scatter, a sum of booleans is whether any is true.
    return lhs.getValue() && lhs.getValue().getType().isInteger(1) ? lhs || rhs
                                                                   : lhs + rhs;
  case Combiner::Max:
    return max(lhs, rhs);
  case Combiner::Min:
    return min(lhs, rhs);
  case Combiner::Product:
    return lhs * rhs;
  }
  llvm_unreachable("unknown combiner");
}

Expr getNeutral(Combiner combiner) {
  switch (combiner) {
  case Combiner::Sum:
    return 0;
  case Combiner::Max:
    return -INFINITY;
  case Combiner::Min:
    return INFINITY;
  case Combiner::Product:
    return 1;
  }
  llvm_unreachable("unknown combiner");
}

Value Emitter::reduce(Combiner combiner, Exprs sizes, Exprs reducedSizes,
                      function_ref<Expr(Exprs, Exprs)> term) {
  if (reducedSizes.empty())
    return generate(sizes, [&](Exprs i) { return term(i, {}); });

  Nest loops(*this, sizes, reducedSizes);
  Value next = materialize(term(loops.getOuter(), loops.getInner()));
  Value total = loops.body->addArgument(next.getType(), getLoc());
  Value result = materialize(combine(combiner, wrap(total), wrap(next)));
  TypedAttr neutral = getNeutralElement(result.getDefiningOp());

  OpBuilder before(getContext());
  before.restoreInsertionPoint(loops.outside);
  Value initial = arith::ConstantOp::create(before, getLoc(), neutral);
  return loops.finish(result, initial).front();
}

Values Emitter::scan(Exprs sizes, Exprs reducedSizes, ValueRange initial,
                     function_ref<Sizes(Exprs, Exprs, Exprs)> step) {
  Nest loops(*this, sizes, reducedSizes);
  Sizes state;
  for (Type type : initial.getTypes())
    state.push_back(wrap(loops.body->addArgument(type, getLoc())));
  Values results;
  for (auto [next, type] : llvm::zip_equal(
           step(loops.getOuter(), loops.getInner(), state), initial.getTypes()))
    results.push_back(materialize(next, type));
  return loops.finish(results, initial);
}

Expr Emitter::at(Value tensor, Exprs indices) {
  if (AffineMap map = nest->getMap(indices))
    return wrap(nest->addInput(tensor, map));
  return read(tensor, indices);
}

Expr Emitter::broadcastAt(Value tensor, Exprs indices) {
  ArrayRef<int64_t> shape = mlir::cast<ShapedType>(tensor.getType()).getShape();
  Sizes subscripts(indices.take_back(shape.size()));
  for (auto [subscript, size, loopSize] :
       llvm::zip_equal(subscripts, shape,
                       Exprs(nest->loopSizes)
                           .take_front(indices.size())
                           .take_back(shape.size())))
    if (size == 1 && !loopSize.is(1))
      subscript = 0;
  return at(tensor, subscripts);
}

Expr Emitter::read(Value tensor, Exprs indices, Expr guard) {
  Values subscripts = materializeIndices(indices);
  return wrap(rt::ReadOp::create(*this, getElementType(tensor), tensor,
                                 materialize(guard), subscripts));
}

Value Emitter::map(ValueRange operands, function_ref<Expr(Exprs)> formula) {
  auto tensors = llvm::filter_to_vector(operands, [](Value operand) {
    return isa<TensorType>(operand.getType());
  });
  if (tensors.empty())
    return materialize(formula(wrap(operands)));

  // From the innermost dimension; a static size is better than a dynamic one.
  Sizes sizes;
  for (Value tensor : tensors) {
    auto type = mlir::cast<ShapedType>(tensor.getType());
    sizes.resize(std::max<size_t>(sizes.size(), type.getRank()), 1);
    for (auto [i, size] : llvm::enumerate(llvm::reverse(type.getShape())))
      if (size != 1 && (sizes[i].is(1) || ShapedType::isStatic(size)))
        sizes[i] = getSize(tensor, type.getRank() - 1 - i);
  }
  std::reverse(sizes.begin(), sizes.end());

  return generate(sizes, [&](Exprs i) {
    Sizes elements;
    for (Value operand : operands)
      elements.push_back(isa<TensorType>(operand.getType())
                             ? broadcastAt(operand, i)
                             : wrap(operand));
    return formula(elements);
  });
}

} // namespace sgrad
