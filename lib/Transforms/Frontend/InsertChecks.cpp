//===- InsertChecks.cpp - Run-time checks for upstream ops ----------------===//

#include "PassSupport.h"
#include "Preconditions.h"
#include "Sparse/UpstreamOps.h"

#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_INSERTCHECKSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

namespace {

/// A kernel cannot fail. So in a `linalg` body, each op is made harmless, and
/// the offending number is passed out as one more result.
class BodyGuard {
public:
  static constexpr int64_t kNoFault = INT64_MIN;

  /// Returns `fault`, updated by the ops of `block`.
  FailureOr<Value> guard(Block &block, Value fault);

  /// The message of the first op that can fail, and where that op is.
  std::string message;
  std::optional<Location> location;

private:
  Value guardOp(Operation *op, Value fault);
  FailureOr<Value> guardRegions(Operation *op, Value fault);
};

} // namespace

Value BodyGuard::guardOp(Operation *op, Value fault) {
  Emitter b(op);
  Expr isValid = true, updated = b.wrap(fault);
  visitPreconditions(
      b, op, [&](Expr condition, const Twine &text, Exprs numbers) {
        if (condition.is(true))
          return;
        isValid = isValid && condition;
        updated =
            select(condition, updated,
                   max(convert(b, numbers[0], b.getI64Type()), kNoFault + 1));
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
    bool hasRegions = isa<scf::ForOp, scf::IfOp>(op);
    auto isScalar = [](Type type) { return type.isIntOrIndexOrFloat(); };
    if (!llvm::all_of(op.getResultTypes(), isScalar) ||
        !isMemoryEffectFree(&op) || (op.getNumRegions() && !hasRegions) ||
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
  // Without outputs, a fault would have no way out.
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
    generic.walk([&](Operation *nested) { nested->setLoc(origin); });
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
  outputs.push_back(
      b.fill(b.getSizes(outputs.back()), b.getI64Type(), BodyGuard::kNoFault));
  SmallVector<AffineMap> maps = generic.getIndexingMapsArray();
  maps.push_back(maps.back());
  auto guarded =
      linalg::GenericOp::create(b, TypeRange(outputs), generic.getInputs(),
                                outputs, maps, generic.getIteratorTypesArray());
  guarded.getRegion().takeBody(generic.getRegion());
  if (guard.location) {
    Value none = b.materialize(double(BodyGuard::kNoFault));
    rt::CheckRangeOp::create(b, *guard.location, guarded.getResults().back(),
                             none, none, none, ValueRange(), guard.message);
  }
  replaceOp(generic, guarded.getResults().drop_back());
  return success();
}

/// Even a check that must fail waits for run time: its branch may not be taken.
static void insertChecks(Operation *op) {
  Emitter b(op);
  visitPreconditions(
      b, op, [&](Expr condition, const Twine &text, Exprs numbers) {
        b.check(condition, describeOrigin(op) + " " + text, numbers);
      });
}

namespace {
struct InsertChecksPass : impl::InsertChecksPassBase<InsertChecksPass> {
  void runOnOperation() override {
    for (Operation *op : collect(getOperation())) {
      if (op->getParentOfType<linalg::LinalgOp>())
        continue;
      insertChecks(op);
      if (isIntegerDivision(op) && isTensorElementwise(op))
        convertTensorElementwise(op);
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
