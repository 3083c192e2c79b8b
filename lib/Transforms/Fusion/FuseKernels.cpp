//===- FuseKernels.cpp - Folds neighbours into the tuned kernels ----------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_FUSEKERNELSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

/// `op`, if it computes one result, in order, element by element.
static linalg::GenericOp asElementwise(Operation *op) {
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  bool isElementwise = generic && generic.getNumResults() == 1 &&
                       generic.getIndexingMapsArray().back().isIdentity();
  return isElementwise ? generic : nullptr;
}

static Value getYielded(linalg::GenericOp op) {
  return op.getBody()->getTerminator()->getOperand(0);
}

//===----------------------------------------------------------------------===//
// Transposes into dense products
//===----------------------------------------------------------------------===//

/// The operand of an op that swaps the last two dimensions, or null.
static Value matchTranspose(Operation *op) {
  linalg::GenericOp generic = asElementwise(op);
  if (!generic || generic.getNumDpsInputs() != 1 || generic.getNumLoops() < 2 ||
      getYielded(generic) != generic.getBody()->getArgument(0))
    return {};
  SmallVector<int64_t> order = getMatrixTransposition(generic.getNumLoops());
  bool swaps = generic.getIndexingMapsArray().front() ==
               AffineMap::getPermutationMap(order, op->getContext());
  return swaps ? generic.getInputs().front() : Value();
}

static void foldTransposes(rt::GemmOp op) {
  while (Value source = matchTranspose(op.getLhs().getDefiningOp())) {
    op.getLhsMutable().assign(source);
    op.setTransposeLhs(!op.getTransposeLhs());
  }
  while (Value source = matchTranspose(op.getRhs().getDefiningOp())) {
    op.getRhsMutable().assign(source);
    op.setTransposeRhs(!op.getTransposeRhs());
  }
  if (!op->hasOneUse() || !matchTranspose(*op->user_begin()))
    return;
  Operation *transpose = *op->user_begin();
  Emitter b(op);
  replaceOp(transpose,
            rt::GemmOp::create(b, transpose->getResult(0).getType(),
                               op.getRhs(), op.getLhs(), !op.getTransposeRhs(),
                               !op.getTransposeLhs())
                .getResult());
}

//===----------------------------------------------------------------------===//
// The two gradients of a sparse product
//===----------------------------------------------------------------------===//

static void fuseBackward(rt::SddmmOp sddmm) {
  Block *block = sddmm->getBlock();
  for (Operation *user : sddmm.getX().getUsers()) {
    auto spmm = dyn_cast<rt::SpmmOp>(user);
    if (!spmm || spmm->getBlock() != block ||
        spmm.getPattern() != sddmm.getPattern() ||
        spmm.getX() != sddmm.getX() || !spmm.getTransposed() ||
        spmm.getAddend() || spmm.getRelu() ||
        spmm.getAlpha() != sddmm.getAlpha())
      continue;
    Operation *first = sddmm, *last = spmm;
    if (last->isBeforeInBlock(first))
      std::swap(first, last);
    if (!llvm::all_of(first->getUsers(), [&](Operation *reader) {
          return last->isBeforeInBlock(block->findAncestorOpInBlock(*reader));
        }))
      continue;
    Emitter b(last);
    auto both = rt::SpmmBackwardOp::create(
        b, sddmm.getType(), spmm.getType(), spmm.getPattern(), spmm.getValues(),
        sddmm.getY(), spmm.getX(), spmm.getAlpha());
    replaceOp(sddmm, both.getValuesGradient());
    replaceOp(spmm, both.getXGradient());
    return;
  }
}

//===----------------------------------------------------------------------===//
// Epilogues
//===----------------------------------------------------------------------===//

namespace {
/// An elementwise op on a sparse product, whose element is `x` in its body.
struct Epilogue {
  /// The operand that `scalar` is an element of, or null.
  OpOperand *getOperand(Value scalar) {
    auto argument = dyn_cast<BlockArgument>(scalar);
    return argument && argument.getOwner() == op.getBody()
               ? op.getMatchingOpOperand(argument)
               : nullptr;
  }
  std::optional<double> getConstant(Value scalar) {
    OpOperand *operand = getOperand(scalar);
    return matchUniformConstant(operand ? operand->get() : scalar);
  }
  /// What `value` combines with `x` by a commutative `Op`, or null.
  template <typename Op>
  Value getOther(Value value) {
    auto binary = value.getDefiningOp<Op>();
    if (!binary || (binary.getLhs() == x) == (binary.getRhs() == x))
      return {};
    return binary.getLhs() == x ? binary.getRhs() : binary.getLhs();
  }
  std::optional<double> getFactor(Value value) {
    Value other = getOther<arith::MulFOp>(value);
    std::optional<double> factor = other ? getConstant(other) : std::nullopt;
    return factor && std::isnormal(*factor) ? factor : std::nullopt;
  }

  bool fuseScale(rt::SpmmOp spmm);
  bool fuseAddend(rt::SpmmOp spmm);
  bool fuseActivation(rt::SpmmOp spmm);

  linalg::GenericOp op;
  Value x;
};
} // namespace

bool Epilogue::fuseScale(rt::SpmmOp spmm) {
  std::optional<double> factor = getFactor(getYielded(op));
  // Two factors may have a product out of range, and a factor that is moved
  // into a sum may overflow terms that cancel.
  if (!factor || spmm.getAlpha() != 1 || spmm.getAddend())
    return false;
  spmm.setAlpha(*factor);
  return true;
}

bool Epilogue::fuseAddend(rt::SpmmOp spmm) {
  Value other = getOther<arith::AddFOp>(getYielded(op));
  OpOperand *addend = other ? getOperand(other) : nullptr;
  if (!addend || spmm.getAddend())
    return false;
  AffineMap map = op.getMatchingIndexingMap(addend);
  if (!map.isIdentity() && !(map.getNumResults() == 1 && map.isMinorIdentity()))
    return false;
  spmm.getAddendMutable().assign(addend->get());
  spmm.setBeta(1);
  return true;
}

bool Epilogue::fuseActivation(rt::SpmmOp spmm) {
  auto select = getYielded(op).getDefiningOp<arith::SelectOp>();
  auto test =
      select ? select.getCondition().getDefiningOp<arith::CmpFOp>() : nullptr;
  if (!test)
    return false;
  auto compares = [&](arith::CmpFPredicate predicate, Value self, Value zero) {
    return test.getPredicate() == predicate && self == x &&
           getConstant(zero) == 0.0;
  };
  std::optional<double> slope;
  if (compares(arith::CmpFPredicate::OLE, test.getLhs(), test.getRhs()) &&
      getConstant(select.getTrueValue()) == 0.0 && select.getFalseValue() == x)
    slope = 0;
  else if (compares(arith::CmpFPredicate::OLT, test.getRhs(), test.getLhs()) &&
           select.getTrueValue() == x)
    slope = getFactor(select.getFalseValue());
  if (!slope)
    return false;
  spmm.setRelu(true);
  spmm.setNegativeSlope(*slope);
  return true;
}

static bool fuseEpilogue(rt::SpmmOp spmm) {
  if (spmm.getRelu() || !spmm->hasOneUse())
    return false;
  OpOperand *use = &*spmm->use_begin();
  linalg::GenericOp user = asElementwise(use->getOwner());
  if (!user || user->getBlock() != spmm->getBlock() ||
      user.getType(0) != spmm.getType() ||
      !user.getMatchingIndexingMap(use).isIdentity())
    return false;
  Epilogue epilogue{user, user.getMatchingBlockArgument(use)};
  if (!epilogue.fuseScale(spmm) && !epilogue.fuseAddend(spmm) &&
      !epilogue.fuseActivation(spmm))
    return false;
  // There, the addend exists and has been checked.
  spmm->moveBefore(user);
  replaceOp(user, spmm.getResult());
  return true;
}

namespace {
struct FuseKernelsPass : impl::FuseKernelsPassBase<FuseKernelsPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    llvm::for_each(collect<rt::GemmOp>(function), foldTransposes);
    llvm::for_each(collect<rt::SddmmOp>(function), fuseBackward);
    for (rt::SpmmOp spmm : collect<rt::SpmmOp>(function))
      while (fuseEpilogue(spmm))
        ;
    eraseDeadOps(function);
  }
};
} // namespace

} // namespace sgrad
