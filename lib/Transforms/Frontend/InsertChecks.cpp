//===- InsertChecks.cpp - Run-time checks for upstream ops ----------------===//

#include "PassSupport.h"
#include "Preconditions.h"
#include "UpstreamOps.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_INSERTCHECKSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

/// The user's text must not pass for the place of a number.
static std::string getMessage(cf::AssertOp op) {
  SmallVector<StringRef> parts;
  op.getMsg().split(parts, "{}");
  return describeOrigin(op) + " failed: " + llvm::join(parts, "{ }");
}

namespace {

/// A kernel cannot fail. So in a `linalg` body, each op is made harmless, and
/// the first offending number is passed out as one more result. Assertions pass
/// codes, which lie between `kNoFault` and the numbers.
class BodyGuard {
public:
  static constexpr int64_t kNoFault = INT64_MIN;

  /// Returns `fault`, updated by the ops of `block`.
  FailureOr<Value> guard(Block &block, Value fault);
  /// Fails at run time if the tensor `faults` holds one.
  void check(Emitter &b, Value faults) const;

private:
  /// Codes are far enough apart to differ as f64.
  static constexpr int64_t kCodeStep = 1 << 12;
  static constexpr int64_t kLeastNumber = kNoFault + (kCodeStep << 30);

  Value guardAssertion(cf::AssertOp op, Value fault);
  Value guardOp(Operation *op, Value fault);
  FailureOr<Value> guardRegions(Operation *op, Value fault);

  /// The message of the first op that can fail, and where that op is.
  std::string message;
  std::optional<Location> location;
  SmallVector<std::pair<std::string, Location>> assertions;
};

} // namespace

Value BodyGuard::guardAssertion(cf::AssertOp op, Value fault) {
  Emitter b(op);
  assertions.emplace_back(getMessage(op), op.getLoc());
  Expr earlier = b.wrap(fault);
  fault =
      b.materialize(select(b.wrap(op.getArg()) || earlier != kNoFault, earlier,
                           kNoFault + kCodeStep * int64_t(assertions.size())),
                    b.getI64Type());
  op.erase();
  return fault;
}

void BodyGuard::check(Emitter &b, Value faults) const {
  auto require = [&](Location loc, int64_t least, int64_t most,
                     StringRef text) {
    Values bounds = llvm::map_to_vector(
        ArrayRef{least, most, kNoFault},
        [&](int64_t bound) { return b.materialize(double(bound)); });
    rt::CheckRangeOp::create(b, loc, faults, bounds[0], bounds[1], bounds[2],
                             ValueRange(), text);
  };
  int64_t code = kNoFault + kCodeStep;
  for (const auto &[text, loc] : assertions)
    require(loc, code += kCodeStep, INT64_MAX, text);
  if (location)
    require(*location, kNoFault, kNoFault, message);
}

Value BodyGuard::guardOp(Operation *op, Value fault) {
  Emitter b(op);
  Expr isValid = true, updated = b.wrap(fault);
  visitPreconditions(
      b, op, [&](Expr condition, const Twine &text, Exprs numbers) {
        if (condition.is(true))
          return;
        isValid = isValid && condition;
        updated =
            select(condition || updated != kNoFault, updated,
                   max(convert(b, numbers[0], b.getI64Type()), kLeastNumber));
        std::string said = (describeOrigin(op) + " " + text).str();
        said = StringRef(said).split(" [0, {})").first.str() +
               (numbers.size() > 1 ? " its tensor" : "");
        message = !location || message == said
                      ? said
                      : "an index, a divisor or a step of {} is invalid";
        location = location.value_or(op->getLoc());
      });
  fault = b.materialize(updated, b.getI64Type());
  if (isValid.is(true))
    return fault;

  if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
    replaceOp(op,
              b.read(extract.getTensor(), b.wrap(extract.getIndices()), isValid)
                  .getValue());
    return fault;
  }
  auto replace = [&](OpOperand &operand, Expr harmless) {
    operand.set(b.materialize(select(isValid, b.wrap(operand.get()), harmless),
                              operand.get().getType()));
  };
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    replace(loop.getStepMutable(), 1);
    replace(loop.getUpperBoundMutable(), b.wrap(loop.getLowerBound()));
  } else {
    // A dimension or a divisor.
    replace(op->getOpOperand(1), isa<tensor::DimOp>(op) ? 0 : 1);
  }
  return fault;
}

FailureOr<Value> BodyGuard::guardRegions(Operation *op, Value fault) {
  OpBuilder builder(op);
  OperationState state(op->getLoc(), op->getName(), op->getOperands(),
                       op->getResultTypes(),
                       op->getAttrDictionary().getValue());
  state.addTypes(fault.getType());
  if (isa<scf::ForOp>(op))
    state.addOperands(fault);
  for (Region &region : op->getRegions()) {
    if (region.empty())
      scf::IfOp::ensureTerminator(region, builder, op->getLoc());
    Block &block = region.front();
    FailureOr<Value> updated =
        guard(block, isa<scf::ForOp>(op)
                         ? block.addArgument(fault.getType(), op->getLoc())
                         : fault);
    if (failed(updated))
      return failure();
    block.getTerminator()->insertOperands(op->getNumResults(), *updated);
    state.addRegion()->takeBody(region);
  }
  ValueRange results = builder.create(state)->getResults();
  replaceOp(op, results.drop_back());
  return results.back();
}

FailureOr<Value> BodyGuard::guard(Block &block, Value fault) {
  for (Operation &op : llvm::make_early_inc_range(block.without_terminator())) {
    if (auto assertion = dyn_cast<cf::AssertOp>(op)) {
      fault = guardAssertion(assertion, fault);
      continue;
    }
    bool hasRegions = isa<scf::ForOp, scf::IfOp>(op);
    auto isScalar = [](Type type) { return type.isIntOrIndexOrFloat(); };
    if (!llvm::all_of(op.getResultTypes(), isScalar) ||
        (!hasRegions && (op.getNumRegions() || !isMemoryEffectFree(&op))) ||
        isa<SgradDialect>(op.getDialect()))
      return emitError(op.getLoc())
             << "'" << op.getName() << "' is not supported in a 'linalg' body";
    fault = guardOp(&op, fault);
    if (!hasRegions)
      continue;
    FailureOr<Value> updated = guardRegions(&op, fault);
    if (failed(updated))
      return failure();
    fault = *updated;
  }
  return fault;
}

static LogicalResult guardBody(linalg::LinalgOp op) {
  if (op->getNumResults() == 0 && isMemoryEffectFree(op)) {
    op.erase();
    return success();
  }
  auto isPlain = [](Operation &nested) {
    return !isIntegerDivision(&nested) &&
           (nested.hasTrait<OpTrait::Elementwise>() ||
            isa<arith::ConstantOp, linalg::IndexOp, rt::ReadOp>(nested)) &&
           !isTensorElementwise(&nested);
  };
  if (llvm::all_of(op.getBlock()->without_terminator(), isPlain))
    return success();

  IRRewriter rewriter(op);
  auto generic = dyn_cast<linalg::GenericOp>(*op);
  if (!generic) {
    // The user did not write the body of a named op.
    Location origin = getOrigin(op);
    generic = *linalg::generalizeNamedOp(rewriter, op);
    generic.walk([&](Operation *nested) {
      if (!isa<cf::AssertOp>(nested))
        nested->setLoc(origin);
    });
  }
  Emitter b(generic);
  Block *body = generic.getBody();
  BodyGuard guard;
  FailureOr<Value> fault =
      guard.guard(*body, body->addArgument(b.getI64Type(), b.getLoc()));
  if (failed(fault))
    return failure();
  body->getTerminator()->insertOperands(generic.getNumResults(), *fault);

  Values outputs = generic.getOutputs();
  SmallVector<AffineMap> maps = generic.getIndexingMapsArray();
  // An op that only asserts has no outputs.
  maps.push_back(outputs.empty()
                     ? b.getMultiDimIdentityMap(generic.getNumLoops())
                     : maps.back());
  outputs.push_back(b.fill(outputs.empty() ? getLoopSizes(b, generic)
                                           : b.getSizes(outputs.back()),
                           b.getI64Type(), BodyGuard::kNoFault));
  auto guarded =
      linalg::GenericOp::create(b, TypeRange(outputs), generic.getInputs(),
                                outputs, maps, generic.getIteratorTypesArray());
  guarded.getRegion().takeBody(generic.getRegion());
  guard.check(b, guarded.getResults().back());
  replaceOp(generic, guarded.getResults().drop_back());
  return success();
}

namespace {
struct InsertChecksPass : impl::InsertChecksPassBase<InsertChecksPass> {
  void runOnOperation() override {
    for (Operation *op : collect(getOperation())) {
      if (op->getParentOfType<linalg::LinalgOp>())
        continue;
      checkPreconditions(op);
      if (isIntegerDivision(op) && isTensorElementwise(op)) {
        convertTensorElementwise(op);
      } else if (auto assertion = dyn_cast<cf::AssertOp>(op)) {
        Emitter b(op);
        b.check(b.wrap(assertion.getArg()), getMessage(assertion));
        op->erase();
      }
    }
    SmallVector<linalg::LinalgOp> outermost;
    getOperation().walk<WalkOrder::PreOrder>([&](linalg::LinalgOp op) {
      outermost.push_back(op);
      return WalkResult::skip();
    });
    for (linalg::LinalgOp op : outermost)
      if (failed(guardBody(op)))
        return signalPassFailure();
  }
};
} // namespace

} // namespace sgrad
