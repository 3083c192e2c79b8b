//===- WidenHalves.cpp - Ops on half types compute in f32 -----------------===//

#include "Halves.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Ops/ActivationOps.h"
#include "SparseGrad/Dialect/Ops/ArithmeticOps.h"
#include "SparseGrad/Dialect/Ops/ProductOps.h"
#include "SparseGrad/Dialect/Ops/ProgramOps.h"
#include "SparseGrad/Dialect/Ops/RandomOps.h"
#include "SparseGrad/Dialect/Ops/ShapeOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/Ops/VoxelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_WIDENHALVESPASS
#include "SparseGrad/Transforms/Passes.h.inc"

Type getWideType(Type type) {
  if (!isHalf(type))
    return type;
  Type f32 = Float32Type::get(type.getContext());
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.clone(f32) : f32;
}

static bool hasHalves(Operation *op) {
  return llvm::any_of(op->getOperandTypes(), isHalf) ||
         llvm::any_of(op->getResultTypes(), isHalf);
}

/// Between a half type and f32, in either direction.
static Value convertTo(Emitter &b, Value value, Type type,
                       bool maySkip = true) {
  return isa<TensorType>(type)
             ? CastOp::create(b, type, value, maySkip).getResult()
             : b.materialize(b.wrap(value), type);
}

/// Whether `op` only holds or passes on values, and so needs no arithmetic, not
/// even to sum cotangents.
static bool keepsHalves(Operation *op) {
  if (isa<arith::SelectOp>(op))
    return !isTensorElementwise(op);
  return isa<func::FuncDialect, scf::SCFDialect>(op->getDialect()) ||
         isa<arith::BitcastOp, arith::ConstantOp, tensor::DimOp,
             tensor::EmptyOp, tensor::FromElementsOp, tensor::InsertOp,
             tensor::InsertSliceOp, JvpOp, ValueAndGradOp, VjpOp,
             rt::ConstantOp, rt::PopOp, rt::PushOp, rt::SuspendOp>(op);
}

static bool isReshaping(Operation *op) {
  return isa<ReshapeOp, TransposeOp, rt::ViewOp, tensor::CastOp,
             tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op);
}

/// Whether rounding changes nothing in `op`'s result. Later passes must be able
/// to recognise these ops from their readers.
static bool isExact(Operation *op) {
  auto listed = dyn_cast<CreateCooOp>(op);
  return isReshaping(op) || matchFill(op) ||
         (listed && listed.getValues().getType().getDimSize(0) == 0);
}

/// Whether `op` is a conversion that the program asked for.
static bool mustRound(Operation *op) {
  auto conversion = dyn_cast<CastOp>(op);
  return conversion
             ? !conversion.getMaySkip()
             : isa<arith::TruncFOp, arith::SIToFPOp, arith::UIToFPOp>(op);
}

/// To the nearest, a draw could round to 1.
static Value roundDrawsDown(Emitter &b, Value draws, Type type) {
  double steps = std::ldexp(1, cast<FloatType>(type).getFPMantissaWidth());
  return b.cast(
      b.map(draws, [&](Exprs in) { return floor(in[0] * steps) / steps; }),
      draws.getType());
}

namespace {
class Widener {
public:
  void widen(Operation *op);

private:
  void widenOperand(OpOperand &operand, Location loc);
  Value getWide(Value value, Location loc);
  void widenBody(linalg::LinalgOp op);
  void roundResult(OpResult result);

  DenseMap<Value, Value> copies;
  /// Once the walk has passed it.
  rt::SuspendOp suspend;
};
} // namespace

Value Widener::getWide(Value value, Location loc) {
  Operation *source = value.getDefiningOp();
  Value &copy = copies[value];
  if (copy)
    return copy;
  Emitter b(loc, value.getContext());
  b.setInsertionPointAfterValue(value);
  // A cotangent does not exist before the forward pass has ended.
  if (auto argument = dyn_cast<BlockArgument>(value);
      argument && suspend && suspend->getBlock() == argument.getOwner() &&
      argument.getArgNumber() >= suspend.getNumArguments())
    b.setInsertionPointAfter(suspend);
  Type type = getWideType(value.getType());
  if (APFloat number(0.0); matchPattern(value, m_ConstantFloat(&number))) {
    TypedAttr wide = b.getF32FloatAttr(number.convertToFloat());
    if (auto tensor = dyn_cast<ShapedType>(type))
      wide = cast<TypedAttr>(DenseElementsAttr::get(tensor, wide));
    return copy = arith::ConstantOp::create(b, wide);
  }
  if (auto empty = dyn_cast_if_present<tensor::EmptyOp>(source))
    return copy = tensor::EmptyOp::create(b, type, empty.getDynamicSizes());
  return copy = convertTo(b, value, type);
}

void Widener::widenOperand(OpOperand &operand, Location loc) {
  if (!isHalf(operand.get().getType()))
    return;
  if (Operation *source = operand.get().getDefiningOp();
      source && isExact(source))
    widen(source);
  operand.set(getWide(operand.get(), loc));
}

/// Gives `result` its wide type, and its readers a rounded copy.
void Widener::roundResult(OpResult result) {
  Operation *op = result.getOwner();
  Type narrow = result.getType();
  auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
  result.setType(getWideType(narrow));
  Emitter b(op);
  b.setInsertionPointAfter(op);
  Value exact = isa<RandomUniformOp>(op)
                    ? roundDrawsDown(b, result, getElementTypeOrSelf(narrow))
                    : result;
  Value rounded = convertTo(b, exact, narrow, !mustRound(op));
  for (OpOperand *use : uses)
    use->set(rounded);
  if (isExact(op))
    copies[rounded] = result;
}

/// A body is one op, so only its explicit conversions round.
void Widener::widenBody(linalg::LinalgOp op) {
  SmallVector<Operation *> ops = llvm::filter_to_vector(collect(op), hasHalves);
  // A bitcast is of the half value, whose type is about to be lost.
  DenseMap<Operation *, Type> operandTypes;
  for (Operation *nested : ops)
    if (isa<arith::BitcastOp>(nested))
      operandTypes[nested] = nested->getOperand(0).getType();
  op->walk([](Block *block) {
    for (BlockArgument argument : block->getArguments())
      argument.setType(getWideType(argument.getType()));
  });

  for (Operation *nested : ops) {
    for (OpOperand &operand : nested->getOpOperands())
      if (!op->isAncestor(operand.get().getParentBlock()->getParentOp()))
        widenOperand(operand, getOrigin(op));
    Emitter b(nested);
    if (Type type = operandTypes.lookup(nested); type && isHalf(type))
      nested->setOperand(0, convertTo(b, nested->getOperand(0), type));
    if (isa<arith::ExtFOp>(nested) && nested->getResult(0).getType().isF32()) {
      replaceOp(nested, nested->getOperand(0));
      continue;
    }
    for (OpResult result : nested->getResults()) {
      if (!isHalf(result.getType()))
        continue;
      if (!isa<arith::BitcastOp, arith::ConstantOp, arith::TruncFOp>(nested)) {
        result.setType(getWideType(result.getType()));
        continue;
      }
      Value wide = getWide(result, nested->getLoc());
      result.replaceAllUsesExcept(wide, wide.getDefiningOp());
    }
  }
}

void Widener::widen(Operation *op) {
  if (auto cut = dyn_cast<rt::SuspendOp>(op))
    suspend = cut;
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    widenBody(structured);
  if (!hasHalves(op) || keepsHalves(op))
    return;
  if (isa<CastOp, arith::ExtFOp, arith::TruncFOp>(op)) {
    Value from = op->getOperand(0), to = op->getResult(0);
    if (getElementType(from).isF32())
      return;
    if (to.getType() == getWideType(from.getType())) {
      widenOperand(op->getOpOperand(0), getOrigin(op));
      return replaceOp(op, op->getOperand(0));
    }
  }
  for (OpOperand &operand : op->getOpOperands())
    widenOperand(operand, getOrigin(op));
  for (OpResult result : op->getResults())
    if (isHalf(result.getType()))
      roundResult(result);
}

void widenHalves(Operation *root, function_ref<bool(Operation *)> filter) {
  SmallVector<Operation *> ops;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op != root && (!filter || filter(op)))
      ops.push_back(op);
    return isa<linalg::LinalgOp>(op) ? WalkResult::skip()
                                     : WalkResult::advance();
  });
  Widener widener;
  for (Operation *op : ops)
    widener.widen(op);
}

/// Whether `reader` gains from an operand that is stored in a half type.
static bool gathersHalves(Operation *reader) {
  return isReshaping(reader) || reader->hasTrait<RuntimeCall>() ||
         isa<AddmmOp, AddmmGradOp, AggregateOp, AggregateGradOp, GatherOp,
             MaskedMatmulOp, MaskedMatmulGradOp, MatmulOp, MatmulGradOp,
             RulebookConvOp, RulebookConvGradOp, SparseConv3dOp,
             SparseConv3dGradOp, SparseConvGenerative3dOp,
             SparseConvGenerative3dGradOp, SparseConvTranspose3dOp,
             SparseConvTranspose3dGradOp>(reader);
}

static void relaxRounding(CastOp rounding) {
  Value exact = rounding.getX();
  if (!rounding.getMaySkip() || !isHalf(rounding.getType()))
    return;
  if (exact.getDefiningOp<ReluOp>() && !exact.hasOneUse()) {
    // Its gradient needs only the signs, so the f32 result need not be kept.
    Emitter b(rounding);
    b.setInsertionPointAfter(rounding);
    exact.replaceAllUsesExcept(convertTo(b, rounding, exact.getType()),
                               rounding);
    return;
  }
  auto widening = rounding->hasOneUse()
                      ? dyn_cast<CastOp>(*rounding->user_begin())
                      : CastOp();
  if (!widening || widening.getType() != exact.getType())
    return;
  auto readers = llvm::filter_to_vector(
      widening->getUsers(), std::not_fn(llvm::IsaPred<tensor::DimOp>));
  if (llvm::all_equal(readers) && llvm::none_of(readers, gathersHalves))
    widening.replaceAllUsesWith(exact);
}

namespace {
struct WidenHalvesPass : impl::WidenHalvesPassBase<WidenHalvesPass> {
  using Base::Base;

  void runOnOperation() override {
    if (llvm::none_of(collect(getOperation()), hasHalves))
      return markAllAnalysesPreserved();
    widenHalves(getOperation());
    eraseDeadOps(getOperation());
    if (!skipsRoundings)
      return;
    llvm::for_each(collect<CastOp>(getOperation()), relaxRounding);
    eraseDeadOps(getOperation());
  }
};
} // namespace

} // namespace sgrad
