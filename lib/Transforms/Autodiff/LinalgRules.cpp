//===- LinalgRules.cpp - Derivatives of structured ops --------------------===//
//
// Every gradient is another loop nest over the same iterations, whose body is
// the op's own, differentiated. A tensor that is indexed by plain loop indices
// gets a sum over the other loops; any other access becomes a scatter.
//
//===----------------------------------------------------------------------===//

#include "Rules.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/BuiltinOps.h"

using namespace mlir;

namespace sgrad {
namespace {

class StructuredVjp {
public:
  StructuredVjp(linalg::LinalgOp op, ReverseSweep &sweep)
      : op(op), sweep(sweep), b(sweep.getEmitter()),
        loopSizes(getLoopSizes(b, op)) {}

  LogicalResult build();

private:
  /// Where an iteration, whose values `mapping` has, reads a tensor.
  using Subscripts = function_ref<Sizes(Exprs indices, IRMapping &mapping)>;

  bool isSummed(OpOperand *operand) {
    return op.isDpsInit(operand) && op.getNumReductionLoops() > 0;
  }
  Values inlineIteration(Exprs indices, IRMapping &mapping);
  Expr differentiateIteration(Exprs indices, Value scalar);
  Value sumInto(AffineMap map, Value scalar);
  Value scatterInto(Value tensor, Value scalar, Value guard,
                    Subscripts subscripts);
  void pullScalar(Value source, Value scalar);
  void pullOperand(OpOperand *operand);
  LogicalResult pullReads(Value tensor);

  linalg::LinalgOp op;
  ReverseSweep &sweep;
  Emitter &b;
  Sizes loopSizes;
  bool hasFailed = false;
};

} // namespace

Values StructuredVjp::inlineIteration(Exprs indices, IRMapping &mapping) {
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    BlockArgument argument = op.getMatchingBlockArgument(operand);
    Expr element = b.wrap(operand->get());
    if (isSummed(operand))
      element = 0;
    else if (!op.isScalar(operand))
      element = b.at(operand->get(),
                     evaluate(op.getMatchingIndexingMap(operand), indices));
    // Two operands may read one element, and still each has its own gradient.
    mapping.map(argument, UnrealizedConversionCastOp::create(
                              b, argument.getType(),
                              b.materialize(element, argument.getType()))
                              .getResult(0));
  }
  return inlineBody(b, op, indices, mapping);
}

/// Removes the casts that `inlineIteration` made, and returns what is then
/// `kept`.
static Value removeCasts(Block *block, Value kept) {
  for (auto cast : llvm::make_early_inc_range(
           block->getOps<UnrealizedConversionCastOp>())) {
    if (kept == cast.getResult(0))
      kept = cast.getOperand(0);
    cast.replaceAllUsesWith(cast.getOperands());
    cast.erase();
  }
  return kept;
}

/// One iteration's gradient of `scalar`, which the body defines or captures.
Expr StructuredVjp::differentiateIteration(Exprs indices, Value scalar) {
  IRMapping mapping;
  Values outputs = inlineIteration(indices, mapping), cotangents;
  for (OpResult result : op->getResults()) {
    Value cotangent = sweep.lookup(result);
    Sizes subscripts =
        evaluate(op.getIndexingMapMatchingResult(result), indices);
    cotangents.push_back(cotangent ? b.at(cotangent, subscripts).getValue()
                                   : Value());
  }
  FailureOr<Values> gradient = ReverseSweep::pullBack(
      b, mapping.lookupOrDefault(scalar), outputs, cotangents);
  hasFailed |= failed(gradient);
  return b.wrap(removeCasts(b.getInsertionBlock(),
                            hasFailed ? b.materialize(0, scalar.getType())
                                      : gradient->front()));
}

Value StructuredVjp::sumInto(AffineMap map, Value scalar) {
  Sizes sizes, reducedSizes;
  for (AffineExpr subscript : map.getResults()) {
    auto loop = dyn_cast<AffineDimExpr>(subscript);
    sizes.push_back(loop ? loopSizes[loop.getPosition()] : 1);
  }
  for (auto [loop, size] : llvm::enumerate(loopSizes))
    if (!map.isFunctionOfDim(loop))
      reducedSizes.push_back(size);

  return b.reduce(Combiner::Sum, sizes, reducedSizes, [&](Exprs i, Exprs j) {
    Sizes indices;
    for (unsigned loop : llvm::seq(op.getNumLoops())) {
      std::optional<unsigned> dim =
          map.getResultPosition(b.getAffineDimExpr(loop));
      indices.push_back(dim ? i[*dim] : j.consume_front());
    }
    return differentiateIteration(indices, scalar);
  });
}

Value StructuredVjp::scatterInto(Value tensor, Value scalar, Value guard,
                                 Subscripts subscripts) {
  Sizes sizes = b.getSizes(tensor);
  Value positions = b.generate(loopSizes, [&](Exprs indices) {
    IRMapping mapping;
    inlineIteration(indices, mapping);
    Expr position = linearize(subscripts(indices, mapping), sizes);
    if (guard)
      position = select(b.wrap(mapping.lookupOrDefault(guard)), position, -1);
    return b.wrap(removeCasts(b.getInsertionBlock(),
                              b.materialize(position, b.getI64Type())));
  });
  Value updates = b.generate(loopSizes, [&](Exprs indices) {
    return differentiateIteration(indices, scalar);
  });
  Expr count = product(loopSizes);
  positions = b.view(positions, count);
  updates = b.view(updates, count);
  return b.view(b.scatter(positions, updates, product(sizes)), sizes);
}

void StructuredVjp::pullScalar(Value source, Value scalar) {
  Value total =
      sumInto(AffineMap::get(op.getNumLoops(), 0, b.getContext()), scalar);
  sweep.accumulate(source, tensor::ExtractOp::create(b, total, ValueRange()));
}

void StructuredVjp::pullOperand(OpOperand *operand) {
  Value source = operand->get(), scalar = op.getMatchingBlockArgument(operand);
  if (scalar.use_empty())
    return;
  if (op.isScalar(operand))
    return pullScalar(source, scalar);
  if (isSummed(operand))
    return sweep.accumulate(source, sweep.lookup(op.getTiedOpResult(operand)));

  AffineMap map = op.getMatchingIndexingMap(operand);
  bool readsEachOnce =
      map.isProjectedPermutation(/*allowZeroInResults=*/true) ||
      map.isConstant();
  for (auto [subscript, size] :
       llvm::zip(map.getResults(), op.getShape(operand)))
    readsEachOnce &= isa<AffineDimExpr>(subscript) || size == 1;
  sweep.accumulate(source, readsEachOnce
                               ? sumInto(map, scalar)
                               : scatterInto(source, scalar, {},
                                             [&](Exprs indices, IRMapping &) {
                                               return evaluate(map, indices);
                                             }));
}

LogicalResult StructuredVjp::pullReads(Value tensor) {
  SmallVector<Operation *> users;
  op.getBlock()->walk([&](Operation *user) {
    if (llvm::is_contained(user->getOperands(), tensor) &&
        !isa<tensor::DimOp>(user))
      users.push_back(user);
  });
  for (Operation *user : users) {
    auto read = dyn_cast<rt::ReadOp>(user);
    if (user->getBlock() != op.getBlock() ||
        !(read || isa<tensor::ExtractOp>(user)))
      return emitError(user->getLoc())
             << "cannot differentiate '" << user->getName()
             << "' of a tensor at this depth of a 'linalg' body";
    auto subscripts = [&](Exprs, IRMapping &mapping) {
      Sizes indices;
      for (Value index : user->getOperands().take_back(getRank(tensor)))
        indices.push_back(b.wrap(mapping.lookupOrDefault(index)));
      return indices;
    };
    sweep.accumulate(tensor,
                     scatterInto(tensor, user->getResult(0),
                                 read ? read.getGuard() : Value(), subscripts));
  }
  return success();
}

LogicalResult StructuredVjp::build() {
  for (OpResult result : op->getResults()) {
    if (!sweep.lookup(result))
      continue;
    bool isValid = op.getIndexingMapMatchingResult(result).isPermutation();
    if (op.getNumReductionLoops() > 0)
      isValid = isa_and_present<arith::AddFOp>(
          getCombiner(op, result.getResultNumber()));
    if (!isValid)
      return emitError(op.getLoc())
             << "cannot differentiate '" << op->getName()
             << "': it must write each element once, or add terms to it";
  }
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs())
    if (sweep.isActive(operand->get()))
      pullOperand(operand);
  for (Value capture : sweep.getActiveCaptures(op)) {
    if (capture.getType().isFloat())
      pullScalar(capture, capture);
    else if (failed(pullReads(capture)))
      return failure();
  }
  return failure(hasFailed);
}

namespace {
struct StructuredRule
    : DifferentiableOpInterface::ExternalModel<StructuredRule,
                                               linalg::LinalgOp> {
  bool isDifferentiableOperand(Operation *op, unsigned index) const {
    auto structured = cast<linalg::LinalgOp>(op);
    return index < structured.getBlock()->getNumArguments() &&
           !structured.getBlock()->getArgument(index).use_empty();
  }

  LogicalResult buildVjp(Operation *op, ReverseSweep &sweep) const {
    return StructuredVjp(cast<linalg::LinalgOp>(op), sweep).build();
  }
};
} // namespace

void registerLinalgDerivatives(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *, linalg::LinalgDialect *dialect) {
    attachToOps<StructuredRule>(dialect, [](OperationName name) {
      return name.hasInterface<linalg::LinalgOp>();
    });
  });
}

} // namespace sgrad
