//===- LinalgRules.cpp - Derivatives of structured ops --------------------===//
//
// Every gradient is another loop nest over the same iterations, whose body is
// the op's own, differentiated. A tensor that is indexed by plain loop indices
// gets a sum over the other loops; any other access becomes a scatter.
//
// Each term of a sum gets the result's cotangent. What the terms of a product
// or an extremum get is worked out beforehand.
//
//===----------------------------------------------------------------------===//

#include "Rules.h"

#include "SparseGrad/Dialect/Accumulation.h"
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
  /// How the cotangent of a result reaches the iterations.
  struct Output {
    /// What gets the cotangent in the body; null if there is none.
    Value term;
    /// Takes an iteration's indices and its term.
    std::function<Expr(Exprs, Expr)> getCotangent;
    /// The gradient of the initial value, if that is accumulated into.
    Value ofInit;
  };

  /// Whether `operand` is an output whose elements several iterations update.
  bool isAccumulated(OpOperand *operand) {
    return op.isDpsInit(operand) &&
           !(hasPlainSubscripts(op, operand) &&
             getUnusedLoops(op.getMatchingIndexingMap(operand)).empty());
  }
  void inlineIteration(Exprs indices, IRMapping &mapping);
  Expr evaluateIteration(Exprs indices,
                         function_ref<Expr(IRMapping &)> formula);
  Expr differentiateIteration(Exprs indices, Value scalar);
  Value reduceInto(Combiner combiner, AffineMap map,
                   function_ref<Expr(Exprs)> term);
  Value sumInto(AffineMap map, Value scalar);
  Value scatterInto(Value tensor, Value positions, Value updates);

  Output describeExtremum(OpResult result, const Accumulation &extremum);
  Output describeProduct(OpResult result, Value term);
  FailureOr<Output> describe(OpResult result);

  void pullScalar(Value source, Value scalar);
  void pullOperand(OpOperand *operand);
  LogicalResult pullReads(Value tensor);

  linalg::LinalgOp op;
  ReverseSweep &sweep;
  Emitter &b;
  Sizes loopSizes;
  SmallVector<Output, 2> outputs;
  bool hasFailed = false;
};

} // namespace

static Sizes pick(Exprs list, ArrayRef<unsigned> positions) {
  return llvm::map_to_vector<4>(positions, [&](unsigned i) { return list[i]; });
}

void StructuredVjp::inlineIteration(Exprs indices, IRMapping &mapping) {
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    BlockArgument argument = op.getMatchingBlockArgument(operand);
    Expr element = b.wrap(operand->get());
    if (isAccumulated(operand))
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
  inlineBody(b, op, indices, mapping);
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

/// A formula of one iteration's values.
Expr StructuredVjp::evaluateIteration(Exprs indices,
                                      function_ref<Expr(IRMapping &)> formula) {
  IRMapping mapping;
  inlineIteration(indices, mapping);
  Value result = b.materialize(formula(mapping));
  return b.wrap(removeCasts(b.getInsertionBlock(), result));
}

/// One iteration's gradient of `scalar`, which the body defines or captures.
Expr StructuredVjp::differentiateIteration(Exprs indices, Value scalar) {
  return evaluateIteration(indices, [&](IRMapping &mapping) {
    Values terms, cotangents;
    for (const Output &output : outputs) {
      if (!output.term)
        continue;
      terms.push_back(mapping.lookupOrDefault(output.term));
      cotangents.push_back(
          b.materialize(output.getCotangent(indices, b.wrap(terms.back()))));
    }
    FailureOr<Values> gradient = ReverseSweep::pullBack(
        b, mapping.lookupOrDefault(scalar), terms, cotangents);
    hasFailed |= failed(gradient);
    return b.wrap(hasFailed ? b.materialize(0, scalar.getType())
                            : gradient->front());
  });
}

/// Combines the `term` of the iterations that `map` takes to each element.
Value StructuredVjp::reduceInto(Combiner combiner, AffineMap map,
                                function_ref<Expr(Exprs)> term) {
  Sizes sizes;
  for (AffineExpr subscript : map.getResults()) {
    auto loop = dyn_cast<AffineDimExpr>(subscript);
    sizes.push_back(loop ? loopSizes[loop.getPosition()] : 1);
  }
  Sizes reducedSizes = pick(loopSizes, getUnusedLoops(map));
  return b.reduce(combiner, sizes, reducedSizes, [&](Exprs i, Exprs j) {
    Sizes indices;
    for (unsigned loop : llvm::seq(op.getNumLoops())) {
      std::optional<unsigned> dim =
          map.getResultPosition(b.getAffineDimExpr(loop));
      indices.push_back(dim ? i[*dim] : j.consume_front());
    }
    return term(indices);
  });
}

Value StructuredVjp::sumInto(AffineMap map, Value scalar) {
  return reduceInto(Combiner::Sum, map, [&](Exprs indices) {
    return differentiateIteration(indices, scalar);
  });
}

/// Adds `updates` into zeros like `tensor`, at its row-major `positions`.
Value StructuredVjp::scatterInto(Value tensor, Value positions, Value updates) {
  Sizes sizes = b.getSizes(tensor);
  Expr count = product(b.getSizes(positions));
  positions = b.view(positions, count);
  updates = b.view(updates, count);
  return b.view(b.scatter(positions, updates, product(sizes)), sizes);
}

//===----------------------------------------------------------------------===//
// Results
//===----------------------------------------------------------------------===//

/// Whether `term` is what an extremum gave, which may be NaN.
static Expr isChosen(Expr term, Expr extremum) {
  return term == extremum || (term != term && extremum != extremum);
}

StructuredVjp::Output
StructuredVjp::describeExtremum(OpResult result, const Accumulation &extremum) {
  using Tie = Accumulation::Tie;
  AffineMap map = op.getIndexingMapMatchingResult(result);
  Tie tie = extremum.tie;
  // Of the iterations that tie, the one with the earliest turn wins.
  auto getTurn = [this, map, tie](Exprs indices) {
    SmallVector<unsigned> loops = getUnusedLoops(map);
    Expr position = linearize(pick(indices, loops), pick(loopSizes, loops));
    return convert(b, tie == Tie::First ? position : -position, b.getI64Type());
  };
  auto isTie = [this, map, result](Exprs indices, Expr term) {
    return isChosen(term, b.at(result, evaluate(map, indices)));
  };

  // How many terms tie, or else the winner's turn.
  bool shares = tie == Tie::All;
  Value tally = reduceInto(
      shares ? Combiner::Sum : Combiner::Min, map, [&](Exprs indices) {
        return evaluateIteration(indices, [&](IRMapping &mapping) {
          Expr ties =
              isTie(indices, b.wrap(mapping.lookupOrDefault(extremum.term)));
          return shares ? convert(b, ties, b.getI64Type())
                        : select(ties, getTurn(indices), INT64_MAX);
        });
      });

  Value init = op.getDpsInits()[result.getResultNumber()];
  auto divide = [&](bool isForInit) {
    return b.map({sweep.lookup(result), tally, init, result}, [&](Exprs in) {
      // The infinity that a search starts from is not one of the tie.
      Expr isInit = in[1] == (shares ? 0 : INT64_MAX);
      if (tie != Tie::Last)
        isInit = isInit || (isChosen(in[2], in[3]) &&
                            in[2] != getNeutral(extremum.combiner));
      if (!shares)
        return select(isInit == isForInit, in[0], 0);
      Expr share = in[0] / (in[1] + like(in[1], isInit));
      return isForInit ? select(isInit, share, 0) : share;
    });
  };
  auto getCotangent = [=, ofTerms = divide(/*isForInit=*/false)](Exprs indices,
                                                                 Expr term) {
    Sizes at = evaluate(map, indices);
    Expr wins =
        shares ? isTie(indices, term) : b.at(tally, at) == getTurn(indices);
    return select(wins, b.at(ofTerms, at), 0);
  };
  return {extremum.term, getCotangent, divide(/*isForInit=*/true)};
}

/// That of a `scatter_reduce` into one row, which is right at zeros to any
/// order.
StructuredVjp::Output StructuredVjp::describeProduct(OpResult result,
                                                     Value term) {
  AffineMap map = op.getIndexingMapMatchingResult(result);
  SmallVector<AffineExpr> subscripts = llvm::map_to_vector(
      getUnusedLoops(map), [&](unsigned i) { return b.getAffineDimExpr(i); });
  Expr count = product(pick(loopSizes, getUnusedLoops(map)));
  llvm::append_range(subscripts, map.getResults());
  auto byTerm = AffineMap::get(map.getNumDims(), 0, subscripts, b.getContext());
  Value terms = reduceInto(Combiner::Sum, byTerm, [&](Exprs indices) {
    return evaluateIteration(indices, [&](IRMapping &mapping) {
      return b.wrap(mapping.lookupOrDefault(term));
    });
  });

  Value init = op.getDpsInits()[result.getResultNumber()];
  Expr width = product(b.getSizes(init));
  OperationState state(b.getLoc(), "sgrad.scatter_reduce_grad");
  state.addOperands({b.view(sweep.lookup(result), {1, width}),
                     b.view(init, {1, width}), b.fill(count, b.getI64Type(), 0),
                     b.view(terms, {count, width})});
  state.addTypes({state.operands[1].getType(), state.operands[3].getType()});
  state.addAttribute("kind", b.getStringAttr("prod"));
  state.addAttribute("wrt", b.getDenseI64ArrayAttr({0, 2}));
  ValueRange gradients = b.OpBuilder::create(state)->getResults();
  Value ofTerms = b.view(gradients[1], b.getSizes(terms));
  return {term,
          [this, ofTerms, byTerm](Exprs indices, Expr) {
            return b.at(ofTerms, evaluate(byTerm, indices));
          },
          b.view(gradients[0], b.getSizes(init))};
}

FailureOr<StructuredVjp::Output> StructuredVjp::describe(OpResult result) {
  Value cotangent = sweep.lookup(result);
  if (!cotangent)
    return Output();
  unsigned index = result.getResultNumber();
  OpOperand *init = op.getDpsInitOperand(index);
  Output plain{op.getBlock()->getTerminator()->getOperand(index),
               [this, cotangent,
                map = op.getMatchingIndexingMap(init)](Exprs indices, Expr) {
                 return b.at(cotangent, evaluate(map, indices));
               },
               cotangent};
  if (!isAccumulated(init)) {
    Values running;
    for (OpOperand &output : op.getDpsInitsMutable())
      if (isAccumulated(&output))
        running.push_back(op.getMatchingBlockArgument(&output));
    if (!findDependents(running).contains(plain.term))
      return plain;
  } else if (std::optional<Accumulation> how = Accumulation::match(op, index)) {
    if (how->combiner == Combiner::Sum)
      return plain;
    if (hasPlainSubscripts(op, init))
      return how->combiner == Combiner::Product
                 ? describeProduct(result, how->term)
                 : describeExtremum(result, *how);
  }
  return emitError(op.getLoc())
         << "cannot differentiate '" << op->getName()
         << "': it must write each element once, or take the sum, product, "
            "maximum or minimum of terms that read no output; write other "
            "recurrences with 'scf.for'";
}

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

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
  if (isAccumulated(operand))
    return sweep.accumulate(
        source, outputs[op.getTiedOpResult(operand).getResultNumber()].ofInit);

  AffineMap map = op.getMatchingIndexingMap(operand);
  if (hasPlainSubscripts(op, operand))
    return sweep.accumulate(source, sumInto(map, scalar));
  // Summed first over the other loops, such as a convolution's filters.
  SmallVector<unsigned> unused = getUnusedLoops(map);
  AffineMap used =
      b.getMultiDimIdentityMap(op.getNumLoops())
          .dropResults(SmallVector<int64_t>(unused.begin(), unused.end()));
  Value updates = sumInto(used, scalar);
  Sizes sizes = b.getSizes(source);
  Value positions = b.generate(b.getSizes(updates), [&](Exprs i) {
    Sizes indices;
    for (unsigned loop : llvm::seq(op.getNumLoops()))
      indices.push_back(map.isFunctionOfDim(loop) ? i.consume_front() : 0);
    return convert(b, linearize(evaluate(map, indices), sizes), b.getI64Type());
  });
  sweep.accumulate(source, scatterInto(source, positions, updates));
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
             << "cannot differentiate " << describeOrigin(user)
             << ", which reads a tensor at this depth of a 'linalg' body";
    Sizes sizes = b.getSizes(tensor);
    Value positions = b.generate(loopSizes, [&](Exprs indices) {
      return evaluateIteration(indices, [&](IRMapping &mapping) {
        auto get = [&](Value x) { return b.wrap(mapping.lookupOrDefault(x)); };
        Expr position =
            linearize(llvm::map_to_vector(
                          user->getOperands().take_back(sizes.size()), get),
                      sizes);
        if (read)
          position = select(get(read.getGuard()), position, -1);
        return convert(b, position, b.getI64Type());
      });
    });
    Value updates = b.generate(loopSizes, [&](Exprs indices) {
      return differentiateIteration(indices, user->getResult(0));
    });
    sweep.accumulate(tensor, scatterInto(tensor, positions, updates));
  }
  return success();
}

LogicalResult StructuredVjp::build() {
  for (OpResult result : op->getResults()) {
    FailureOr<Output> output = describe(result);
    if (failed(output))
      return failure();
    outputs.push_back(*output);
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
