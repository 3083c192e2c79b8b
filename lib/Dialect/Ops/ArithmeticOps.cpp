//===- ArithmeticOps.cpp - Binary ops and casts ---------------------------===//

#include "SparseGrad/Dialect/Ops/ArithmeticOps.h"
#include "OpSupport.h"
#include "SparseGrad/Dialect/Ops/MathOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"

using namespace mlir;

namespace sgrad {

//===----------------------------------------------------------------------===//
// Binary ops
//===----------------------------------------------------------------------===//

/// `keepsPattern` says whether a sparse and a dense operand give a sparse
/// result.
static void checkBinary(ShapeRule &rule, Value a, Value b, bool keepsPattern) {
  if (isSparse(b) && !isSparse(a))
    std::swap(a, b);
  if (isSparse(a)) {
    unsigned sparseRank = getSparseRank(a.getType());
    Sizes sizes = rule.getSizes(a);
    rule.broadcast(b, sizes, "the sparse " + rule.getName(a));
    if (isSparse(b))
      rule.requireSparseRank(b, sparseRank);
    return rule.yield(sizes, keepsPattern || isSparse(b) ? sparseRank : 0);
  }

  if (getRank(a) < getRank(b))
    std::swap(a, b);
  Sizes sizes = rule.getSizes(a), other = rule.getSizes(b);
  int64_t offset = sizes.size() - other.size();
  auto stretches = [](Value operand, int64_t dim) {
    return cast<ShapedType>(operand.getType()).getDimSize(dim) == 1;
  };
  for (int64_t dim : llvm::seq(getRank(b))) {
    Expr &size = sizes[dim + offset];
    if (stretches(b, dim))
      continue;
    if (stretches(a, dim + offset)) {
      size = other[dim];
      continue;
    }
    rule.require(size == other[dim],
                 "dimension {} of " + rule.getName(b) + " is {}, but " +
                     rule.getName(a) + " has {}; only a static 1 stretches",
                 {dim, other[dim], size});
    size = refine(size, other[dim]);
  }
  rule.yield(sizes);
}

/// `Merge` is how two patterns combine, or void if the first one stays. With a
/// dense operand, a union is dense and the others keep the sparse pattern.
template <typename Merge>
static Value buildBinary(Emitter &b, Operation *op, Expr (*apply)(Expr, Expr)) {
  Type type = op->getResult(0).getType();
  Values operands = op->getOperands();
  auto compute = [&] {
    return b.map(operands, [&](Exprs in) { return apply(in[0], in[1]); });
  };
  if (!isSparse(type)) {
    for (Value &operand : operands)
      if (isSparse(operand))
        operand = b.infer<ToDenseOp>(operand);
    return compute();
  }

  bool isFirstSparse = isSparse(operands[0]);
  SparseParts parts = SparseParts::of(b, operands[isFirstSparse ? 0 : 1]);
  if (isFirstSparse && isSparse(operands[1])) {
    SparseParts lhs = parts;
    SparseParts rhs =
        SparseParts::of(b, operands[1]).inOrder(b, lhs.columnMajor);
    if constexpr (!std::is_void_v<Merge>)
      parts.pattern =
          Merge::create(b, lhs.pattern.getType(), lhs.pattern, rhs.pattern);
    operands = {parts.read(b, lhs), parts.read(b, rhs)};
  } else {
    for (Value &operand : operands)
      operand = isSparse(operand) ? parts.values : parts.sample(b, operand);
  }
  return parts.withValues(compute()).assemble(b, type);
}

/// Gives `operand` the share of `gradient`, shaped like `result`, that is its.
static void accumulateShare(ReverseSweep &sweep, Value result, Value operand,
                            function_ref<Value()> buildGradient) {
  Emitter &b = sweep.getEmitter();
  sweep.accumulate(operand, [&]() -> Value {
    Value gradient = buildGradient();
    if (!isSparse(operand))
      return unbroadcast(b, gradient, operand);
    if (isSparse(result) &&
        getPatternSource(result) == getPatternSource(operand))
      return gradient;
    return MaskAsOp::create(b, operand.getType(), gradient, operand);
  });
}

void AddOp::checkShapes(ShapeRule &rule) {
  checkBinary(rule, getA(), getB(), /*keepsPattern=*/false);
}

Values AddOp::decompose(Decomposer &b) {
  return {buildBinary<rt::UniteOp>(b, *this, operator+)};
}

LogicalResult AddOp::buildVjp(ReverseSweep &sweep) {
  for (Value operand : getOperands())
    accumulateShare(sweep, *this, operand, [&] { return sweep.lookup(*this); });
  return success();
}

void SubOp::checkShapes(ShapeRule &rule) {
  checkBinary(rule, getA(), getB(), /*keepsPattern=*/false);
}

Values SubOp::decompose(Decomposer &b) {
  return {buildBinary<rt::UniteOp>(b, *this, operator-)};
}

LogicalResult SubOp::buildVjp(ReverseSweep &sweep) {
  Value g = sweep.lookup(*this);
  accumulateShare(sweep, *this, getA(), [&] { return g; });
  accumulateShare(sweep, *this, getB(),
                  [&] { return sweep.getEmitter().infer<NegOp>(g); });
  return success();
}

void MulOp::checkShapes(ShapeRule &rule) {
  checkBinary(rule, getA(), getB(), /*keepsPattern=*/true);
}

Values MulOp::decompose(Decomposer &b) {
  return {buildBinary<rt::IntersectOp>(b, *this, operator*)};
}

LogicalResult MulOp::buildVjp(ReverseSweep &sweep) {
  for (unsigned index : {0, 1})
    accumulateShare(sweep, *this, getOperand(index), [&] {
      return MulOp::create(sweep.getEmitter(), getType(), sweep.lookup(*this),
                           getOperand(1 - index));
    });
  return success();
}

void DivOp::checkShapes(ShapeRule &rule) {
  rule.require(
      isSparse(getA()) || !isSparse(getB()),
      "cannot divide by the zeros of a sparse 'b'; to divide at its entries "
      "only, read 'a' with 'sgrad.mask_as'");
  checkBinary(rule, getA(), getB(), /*keepsPattern=*/true);
}

Values DivOp::decompose(Decomposer &b) {
  return {buildBinary<void>(b, *this, operator/)};
}

LogicalResult DivOp::buildVjp(ReverseSweep &sweep) {
  Emitter &b = sweep.getEmitter();
  Value quotient = DivOp::create(b, getType(), sweep.lookup(*this), getB());
  accumulateShare(sweep, *this, getA(), [&] { return quotient; });
  accumulateShare(sweep, *this, getB(), [&] {
    return b.infer<NegOp>(b.infer<MulOp>({quotient, getResult()}));
  });
  return success();
}

//===----------------------------------------------------------------------===//
// Others
//===----------------------------------------------------------------------===//

void BiasAddOp::checkShapes(ShapeRule &rule) {
  rule.match(getX(), "_N* C");
  rule.match(getBias(), "C");
  rule.yieldLike(getX());
}

Values BiasAddOp::decompose(Decomposer &b) {
  auto add = [](Exprs in) { return in[0] + in[1]; };
  if (!isSparse(getX()))
    return {b.map(getOperands(), add)};
  SparseParts x = SparseParts::of(b, getX());
  Value bias = getRank(x.values) > 1 ? getBias() : x.sample(b, getBias());
  return {x.withValues(b.map({x.values, bias}, add)).assemble(b, getType())};
}

void CastOp::checkShapes(ShapeRule &rule) {
  Type element = getElementType(getResult());
  rule.yield(rule.getSizes(getX()), getSparseRank(getX().getType()), element);
}

Values CastOp::decompose(Decomposer &b) {
  return {mapStored(b, getType(), getX(), [&](Exprs in) {
    return convert(b, in[0], getType().getElementType());
  })};
}

LogicalResult CastOp::buildVjp(ReverseSweep &sweep) {
  sweep.accumulate(getX(), CastOp::create(sweep.getEmitter(), getX().getType(),
                                          sweep.lookup(*this), getMaySkip()));
  return success();
}

OpFoldResult CastOp::fold(FoldAdaptor) {
  return getX().getType() == getType() ? getX() : Value();
}

static Value fillLike(Emitter &b, Type type, Value x, double number) {
  return transformStored(b, type, x, [&](Values stored) {
    return b.fill(b.getSizes(stored[0]), getElementType(x), number);
  });
}

Values ZerosLikeOp::decompose(Decomposer &b) {
  return {fillLike(b, getType(), getX(), 0)};
}

Values FullLikeOp::decompose(Decomposer &b) {
  return {fillLike(b, getType(), getX(), getValue())};
}

void SgradDialect::addArithmeticOps() {
  addOps<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Ops/ArithmeticOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/ArithmeticOps.cpp.inc"
