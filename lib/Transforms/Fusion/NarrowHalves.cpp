//===- NarrowHalves.cpp - Kernels read and write half types ---------------===//

#include "Lower/Halves.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_NARROWHALVESPASS
#include "SparseGrad/Transforms/Passes.h.inc"

/// The operand of `op`, if that applies one `Conversion` to each element.
template <typename Conversion>
static Value matchConversion(Operation *op) {
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  if (!generic || generic.getNumDpsInputs() != 1 ||
      generic.getNumResults() != 1 ||
      generic.getBody()->getOperations().size() != 2)
    return {};
  Block *body = generic.getBody();
  auto step = body->getTerminator()->getOperand(0).getDefiningOp<Conversion>();
  auto from = dyn_cast<RankedTensorType>(generic.getInputs()[0].getType());
  auto to = cast<RankedTensorType>(generic.getType(0));
  if (!step || step.getIn() != body->getArgument(0) || !from ||
      from.getShape() != to.getShape() ||
      !(from.getElementType().isF32() || to.getElementType().isF32()) ||
      !(isHalf(from) || isHalf(to)))
    return {};
  for (AffineMap map : generic.getIndexingMapsArray())
    for (auto [dim, subscript] : llvm::enumerate(map.getResults()))
      if (subscript != getAffineDimExpr(dim, op->getContext()) &&
          to.getDimSize(dim) != 1)
        return {};
  return generic.getNumLoops() == to.getRank() ? generic.getInputs()[0]
                                               : Value();
}

Value matchWidened(Value value) {
  return matchConversion<arith::ExtFOp>(value.getDefiningOp());
}

/// The op that rounds `value`, if nothing else reads it.
static Operation *findRounding(Value value) {
  auto readers = llvm::filter_to_vector(
      value.getUsers(), std::not_fn(llvm::IsaPred<tensor::DimOp>));
  return readers.size() == 1 &&
                 matchConversion<arith::TruncFOp>(readers[0]) == value
             ? readers[0]
             : nullptr;
}

static Type withElement(Type type, Type element) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.clone(element) : element;
}

static Value convertElements(Emitter &b, Value value, Type element) {
  if (!isa<TensorType>(value.getType()))
    return b.materialize(b.wrap(value), element);
  return b.cast(
      b.map(value, [&](Exprs in) { return convert(b, in[0], element); }),
      withElement(value.getType(), element));
}

/// Has `op`, which picks elements of its first operand, pick half ones.
static void narrowPick(Operation *op) {
  Value narrow = matchWidened(op->getOperand(0));
  if (!narrow)
    return;
  Value result = op->getResult(0);
  auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
  op->setOperand(0, narrow);
  result.setType(withElement(result.getType(), getElementType(narrow)));
  Emitter b(op);
  b.setInsertionPointAfter(op);
  Value wide = convertElements(b, result, b.getF32Type());
  for (OpOperand *use : uses)
    use->set(wide);
}

/// Rounds the floats that `op` moves, whose result was to be rounded. An update
/// of a half table then converts only its slices.
static void roundBefore(Operation *op) {
  Operation *rounding = findRounding(op->getResult(0));
  Value source = op->getOperand(0);
  if (!rounding || !(source.hasOneUse() || matchWidened(source)))
    return;
  Emitter b(op);
  Value rounded = rounding->getResult(0);
  for (OpOperand &operand : op->getOpOperands())
    if (getElementType(operand.get()).isFloat())
      operand.set(convertElements(b, operand.get(), getElementType(rounded)));
  op->getResult(0).setType(rounded.getType());
  replaceOp(rounding, op->getResult(0));
}

/// Gives `op` the half tensors of which its `factors` are copies. If it
/// `canRound`, it also takes over the rounding of its result.
template <typename Op>
static void narrowKernel(Op op, std::array<OpOperand *, 2> factors,
                         bool canRound) {
  Value lhs = matchWidened(factors[0]->get());
  Value rhs = matchWidened(factors[1]->get());
  if (!lhs || !rhs || getElementType(lhs) != getElementType(rhs))
    return;
  factors[0]->set(lhs);
  factors[1]->set(rhs);
  Operation *rounding = canRound ? findRounding(op.getResult()) : nullptr;
  if (!rounding ||
      getElementType(rounding->getResult(0)) != getElementType(lhs))
    return;
  op->getResult(0).setType(rounding->getResult(0).getType());
  replaceOp(rounding, op.getResult());
}

static void narrowSparseProduct(Operation *kernel) {
  if (auto op = dyn_cast<rt::SpmmOp>(kernel); op && !op.getByColumns())
    narrowKernel(op, {&op.getValuesMutable(), &op.getXMutable()},
                 !op.getAddend() && !op.getRelu() && op.getAlpha() == 1);
  if (auto op = dyn_cast<rt::SddmmOp>(kernel); op && !op.getByColumns())
    narrowKernel(op, {&op.getXMutable(), &op.getYMutable()}, false);
}

/// These are bound by arithmetic, so only tensor cores gain.
static void narrowDenseProduct(Operation *kernel) {
  if (auto op = dyn_cast<rt::GemmOp>(kernel))
    narrowKernel(op, {&op.getLhsMutable(), &op.getRhsMutable()}, true);
  if (auto op = dyn_cast<rt::SparseConvOp>(kernel))
    narrowKernel(op, {&op.getXMutable(), &op.getKernelMutable()}, true);
  if (auto op = dyn_cast<rt::SparseConvKernelGradOp>(kernel))
    narrowKernel(op, {&op.getXMutable(), &op.getCotangentMutable()}, false);
}

namespace {
struct NarrowHalvesPass : impl::NarrowHalvesPassBase<NarrowHalvesPass> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    auto select = [&](auto filter) {
      return llvm::filter_to_vector(collect(function), filter);
    };
    llvm::for_each(
        select(llvm::IsaPred<rt::ReadOp, rt::ViewOp, tensor::CastOp,
                             tensor::ExtractOp, tensor::ExtractSliceOp>),
        narrowPick);
    eraseDeadOps(function);
    SmallVector<Operation *> moves =
        select(llvm::IsaPred<rt::OverwriteOp, rt::ViewOp, tensor::CastOp>);
    llvm::for_each(llvm::reverse(moves), roundBefore);
    for (auto op : collect<linalg::GenericOp>(function)) {
      Value wide = matchConversion<arith::TruncFOp>(op);
      Value narrow = wide ? matchWidened(wide) : Value();
      if (narrow && narrow.getType() == op.getType(0))
        replaceOp(op, narrow);
    }
    for (Operation *kernel :
         select([](Operation *op) { return op->hasTrait<RuntimeCall>(); })) {
      narrowSparseProduct(kernel);
      if (cuda)
        narrowDenseProduct(kernel);
    }
    eraseDeadOps(function);
  }
};
} // namespace

} // namespace sgrad
