//===- InsertChecks.cpp - Run-time checks for upstream ops ----------------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/Runtime/SupportOps.h"
#include "SparseGrad/Dialect/ShapeRule.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_INSERTCHECKSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

static bool isDivision(Operation *op) {
  return isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp,
             arith::CeilDivSIOp, arith::CeilDivUIOp, arith::FloorDivSIOp>(op);
}

namespace {

/// States what one op takes on trust. Each condition goes to `require`, with
/// the number that it is about and the bound that it is held against.
class Preconditions {
public:
  using Require = function_ref<void(Expr, const Twine &, Exprs)>;

  Preconditions(Emitter &b, Require require) : b(b), require(require) {}

  void visit(Operation *op) {
    TypeSwitch<Operation *>(op)
        .Case<tensor::CastOp, tensor::DimOp, tensor::EmptyOp,
              tensor::ExpandShapeOp, scf::ForOp, linalg::LinalgOp>(
            [&](auto concrete) { state(concrete); })
        .Case([&](tensor::ExtractOp access) {
          stateIndices(access.getTensor(), access.getIndices());
        })
        .Case([&](tensor::InsertOp access) {
          stateIndices(access.getDest(), access.getIndices());
        })
        .Case([&](tensor::ExtractSliceOp slice) {
          stateSlice(slice, slice.getSource());
        })
        .Case([&](tensor::InsertSliceOp slice) {
          stateSlice(slice, slice.getDest());
          stateInserted(slice);
        })
        .Default([&](Operation *) {
          if (isTensorElementwise(op))
            stateSameSizes(op);
          else if (isDivision(op))
            stateDivision(op);
        });
  }

private:
  Expr wrap(OpFoldResult mixed) {
    std::optional<int64_t> constant = getConstantIntValue(mixed);
    return constant ? Expr(*constant) : b.wrap(cast<Value>(mixed));
  }

  void requireWithin(Expr index, Expr size, const Twine &what,
                     Expr unless = false) {
    require(unless || (index >= 0 && index < size),
            what + " {} is outside [0, {})", {index, size});
  }
  void requireEqual(Expr size, Expr expected, int64_t dim) {
    require(size == expected, "has size {} where it needs {}, in dimension {}",
            {size, expected, dim});
  }

  void state(tensor::CastOp op) {
    for (auto [dim, size] :
         llvm::enumerate(cast<ShapedType>(op.getType()).getShape()))
      if (ShapedType::isStatic(size))
        requireEqual(b.getSize(op.getSource(), dim), size, dim);
  }

  void state(tensor::DimOp op) {
    requireWithin(b.wrap(op.getIndex()), getRank(op.getSource()), "dimension");
  }

  void state(tensor::EmptyOp op) {
    for (Expr size : b.wrap(op.getDynamicSizes()))
      require(size >= 0, "size {} is negative", size);
  }

  void state(tensor::ExpandShapeOp op) {
    SmallVector<OpFoldResult> mixed = op.getMixedOutputShape();
    for (auto [dim, group] : llvm::enumerate(op.getReassociationIndices())) {
      Sizes sizes;
      for (int64_t part : group) {
        sizes.push_back(wrap(mixed[part]));
        require(sizes.back() >= 0, "size {} is negative", sizes.back());
      }
      requireEqual(b.getSize(op.getSrc(), dim), product(sizes), dim);
    }
  }

  void state(scf::ForOp op) {
    Expr step = b.wrap(op.getStep());
    require(op.getUnsignedCmp() ? step != 0 : step > 0,
            "step {} is not positive", step);
  }

  void state(linalg::LinalgOp op) {
    Sizes loops = getLoopSizes(b, op);
    Expr isEmpty = false;
    for (Expr size : loops)
      isEmpty = isEmpty || size == 0;
    for (OpOperand &operand : op->getOpOperands()) {
      AffineMap map = op.getMatchingIndexingMap(&operand);
      for (auto [dim, subscript] : llvm::enumerate(map.getResults())) {
        Expr size = b.getSize(operand.get(), dim);
        if (auto loop = dyn_cast<AffineDimExpr>(subscript)) {
          requireEqual(size, loops[loop.getPosition()], dim);
          continue;
        }
        auto [least, most] = bound(subscript, loops);
        requireWithin(least, size, "subscript", isEmpty);
        requireWithin(most, size, "subscript", isEmpty);
      }
    }
  }

  /// An interval that holds every value of `expr` over loops of `sizes`.
  std::pair<Expr, Expr> bound(AffineExpr expr, Exprs sizes) {
    if (auto loop = dyn_cast<AffineDimExpr>(expr))
      return {0, sizes[loop.getPosition()] - 1};
    if (auto constant = dyn_cast<AffineConstantExpr>(expr))
      return {constant.getValue(), constant.getValue()};
    auto binary = cast<AffineBinaryOpExpr>(expr);
    auto [lhsLeast, lhsMost] = bound(binary.getLHS(), sizes);
    auto [rhsLeast, rhsMost] = bound(binary.getRHS(), sizes);
    if (expr.getKind() == AffineExprKind::Mod)
      return {0, select(lhsLeast < 0, rhsMost - 1, min(lhsMost, rhsMost - 1))};
    AffineMap apply = AffineMap::get(
        2, 0,
        getAffineBinaryOpExpr(expr.getKind(), b.getAffineDimExpr(0),
                              b.getAffineDimExpr(1)));
    Expr first = evaluate(apply, {lhsLeast, rhsLeast})[0];
    Expr last = evaluate(apply, {lhsMost, rhsMost})[0];
    return {min(first, last), max(first, last)};
  }

  void stateIndices(Value tensor, ValueRange indices) {
    for (auto [dim, index] : llvm::enumerate(indices))
      requireWithin(b.wrap(index), b.getSize(tensor, dim), "index");
  }

  void stateSlice(OffsetSizeAndStrideOpInterface op, Value whole) {
    for (auto [dim, offset, count, stride] : llvm::enumerate(
             op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides())) {
      Expr first = wrap(offset), length = wrap(count), step = wrap(stride);
      Expr size = b.getSize(whole, dim);
      require(length >= 0 && length <= size, "takes {} positions of {}",
              {length, size});
      // This also keeps the last position from overflowing.
      require(length <= 1 || (step != 0 && step <= size / max(length - 1, 1) &&
                              step >= -size / max(length - 1, 1)),
              "stride {} does not fit {} positions in {}",
              {step, length, size});
      requireWithin(first, size, "offset", length == 0);
      requireWithin(first + (length - 1) * step, size, "last position",
                    length == 0);
    }
  }

  void stateInserted(tensor::InsertSliceOp op) {
    llvm::SmallBitVector dropped = op.getDroppedDims();
    int64_t dim = 0;
    for (auto [i, size] : llvm::enumerate(op.getMixedSizes())) {
      if (dropped[i])
        continue;
      requireEqual(b.getSize(op.getSource(), dim), wrap(size), dim);
      ++dim;
    }
  }

  void stateSameSizes(Operation *op) {
    Sizes sizes = b.getSizes(op->getOperands().back());
    for (Value operand : op->getOperands().drop_back())
      if (isa<TensorType>(operand.getType()))
        for (auto [dim, size] : llvm::enumerate(b.getSizes(operand)))
          requireEqual(size, sizes[dim], dim);
  }

  void stateDivision(Operation *op) {
    Expr dividend = b.wrap(op->getOperand(0)),
         divisor = b.wrap(op->getOperand(1));
    Type type = op->getResult(0).getType();
    Expr isValid = divisor != 0;
    if (!isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp>(op) &&
        !type.isInteger(1))
      isValid =
          isValid &&
          (divisor != -1 ||
           dividend != llvm::minIntN(
                           type.isIndex() ? 64 : type.getIntOrFloatBitWidth()));
    require(isValid, "cannot divide by {}", divisor);
  }

  Emitter &b;
  Require require;
};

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
  Preconditions(b, [&](Expr condition, const Twine &text, Exprs numbers) {
    if (condition.is(true))
      return;
    isValid = isValid && condition;
    updated = select(condition, updated,
                     max(convert(b, numbers[0], b.getI64Type()), kNoFault + 1));
    std::string said =
        ("'" + op->getName().getStringRef() + "' op " + text).str();
    said = StringRef(said).split(" [0, {})").first.str() +
           (numbers.size() > 1 ? " its tensor" : "");
    message = !location || message == said
                  ? said
                  : "an index, a divisor or a step of {} is invalid";
    location = location.value_or(op->getLoc());
  }).visit(op);
  fault = b.materialize(updated, b.getI64Type());
  if (isValid.is(true))
    return fault;

  if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
    replaceOp(op,
              b.read(extract.getTensor(), b.wrap(extract.getIndices()), isValid)
                  .getValue());
    return fault;
  }
  // A step, a divisor or a dimension.
  OpOperand &operand = op->getOpOperand(isa<scf::ForOp>(op) ? 2 : 1);
  operand.set(b.materialize(
      select(isValid, b.wrap(operand.get()), isa<tensor::DimOp>(op) ? 0 : 1),
      operand.get().getType()));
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
  auto isPlain = [](Operation &nested) {
    return !isDivision(&nested) &&
           (nested.hasTrait<OpTrait::Elementwise>() ||
            isa<arith::ConstantOp, linalg::IndexOp, rt::ReadOp>(nested)) &&
           !isTensorElementwise(&nested);
  };
  if (llvm::all_of(op.getBlock()->without_terminator(), isPlain))
    return success();

  IRRewriter rewriter(op);
  auto generic = dyn_cast<linalg::GenericOp>(*op);
  if (!generic)
    generic = *linalg::generalizeNamedOp(rewriter, op);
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

static LogicalResult insertChecks(Operation *op) {
  Emitter b(op);
  ShapeRule rule(op, &b);
  Preconditions(b, [&](Expr condition, const Twine &text, Exprs numbers) {
    rule.require(condition, text, numbers);
  }).visit(op);
  return failure(rule.failed());
}

namespace {
struct InsertChecksPass : impl::InsertChecksPassBase<InsertChecksPass> {
  void runOnOperation() override {
    for (Operation *op : collect(getOperation())) {
      if (op->getParentOfType<linalg::LinalgOp>())
        continue;
      if (failed(insertChecks(op)))
        return signalPassFailure();
      if (isDivision(op) && isTensorElementwise(op))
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
