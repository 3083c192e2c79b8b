//===- Expr.cpp - Scalar arithmetic that builds IR ------------------------===//

#include "SparseGrad/Dialect/Expr.h"
#include "SparseGrad/Dialect/Emitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;

namespace sgrad {

static constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();

Expr::Expr(Emitter &emitter, Value value) : state(value), emitter(&emitter) {
  APInt constant;
  if (!matchPattern(value, m_ConstantInt(&constant)))
    return;
  if (value.getType().isIndex())
    state = constant.getSExtValue();
  else if (value.getType().isInteger(1))
    state = constant.getBoolValue();
}

std::optional<int64_t> Expr::getInteger() const {
  if (const auto *integer = std::get_if<int64_t>(&state))
    return *integer;
  if (const auto *boolean = std::get_if<bool>(&state))
    return *boolean;
  return std::nullopt;
}

std::optional<double> Expr::getNumber() const {
  if (const auto *number = std::get_if<double>(&state))
    return *number;
  return getInteger();
}

Value Expr::getValue() const {
  const auto *value = std::get_if<Value>(&state);
  return value ? *value : Value();
}

//===----------------------------------------------------------------------===//
// Conversion
//===----------------------------------------------------------------------===//

Expr convert(Emitter &b, Expr x, Type type) {
  Value value = x.getValue();
  if (!value)
    return {b, b.materialize(x, type)};
  // There is no cast between `index` and a float.
  if ((value.getType().isIndex() && isa<FloatType>(type)) ||
      (type.isIndex() && isa<FloatType>(value.getType())))
    return convert(b, convert(b, x, b.getI64Type()), type);
  // Neither half type holds the other.
  if (isHalf(type) && isHalf(value.getType()) && type != value.getType())
    return convert(b, convert(b, x, b.getF32Type()), type);
  if (type.isIndex() && value.getType().isInteger(1))
    return {b, b.createOrFold<arith::IndexCastUIOp>(type, value)};
  if (type.isIndex() && value.getType().isInteger())
    return {b, b.createOrFold<arith::IndexCastOp>(type, value)};
  return {b, convertScalarToDtype(b, b.getLoc(), value, type,
                                  value.getType().isInteger(1))};
}

Expr like(Expr model, Expr x) {
  SGRAD_ASSERT(model.getValue() && "a literal has no type");
  return convert(*model.getEmitter(), x, model.getValue().getType());
}

namespace {
/// Two operands as SSA values of one type.
struct Operands {
  Operands(Emitter &b, Expr lhsExpr, Expr rhsExpr) {
    Type type, weakType;
    for (Expr operand : {lhsExpr, rhsExpr}) {
      if (!operand.getValue())
        continue;
      Type own = operand.getValue().getType();
      Type &common = operand.isWeaklyTyped() ? weakType : type;
      common = common ? promote(b, common, own) : own;
    }
    isWeak = !type || (weakType && !type.isFloat());
    if (!type && (isFraction(lhsExpr) || isFraction(rhsExpr)))
      weakType = b.getF64Type();
    lhs = b.materialize(lhsExpr, isWeak ? weakType : type);
    rhs = b.materialize(rhsExpr, lhs.getType());
  }

  static bool isFraction(Expr x) { return x.getNumber() && !x.getInteger(); }

  /// The wider float, the only float, or else `index`.
  static Type promote(Emitter &b, Type lhs, Type rhs) {
    if (lhs == rhs)
      return lhs;
    if (!lhs.isFloat() && !rhs.isFloat())
      return b.getIndexType();
    if (!lhs.isFloat() || !rhs.isFloat())
      return lhs.isFloat() ? lhs : rhs;
    SGRAD_ASSERT(getBitWidth(lhs) != getBitWidth(rhs) && "neither is wider");
    return getBitWidth(lhs) > getBitWidth(rhs) ? lhs : rhs;
  }

  bool isFloat() const { return lhs.getType().isFloat(); }
  bool isBoolean() const { return lhs.getType().isInteger(1); }

  Value lhs, rhs;
  /// Whether no operand had a type to give.
  bool isWeak;
};
} // namespace

/// Null if neither is an SSA value.
static Emitter *getEmitter(Expr lhs, Expr rhs) {
  if (lhs.getValue())
    return lhs.getEmitter();
  return rhs.getValue() ? rhs.getEmitter() : nullptr;
}

static bool isFloat(Expr x) {
  return x.getValue() ? x.getValue().getType().isFloat()
                      : Operands::isFraction(x);
}

//===----------------------------------------------------------------------===//
// Operators
//===----------------------------------------------------------------------===//

using Folded = std::optional<int64_t>;

/// Two literals fold by `fold` if both are integers, or else by `foldReal`.
template <typename FloatOp, typename IntegerOp, typename Fold,
          typename FoldReal>
static Expr buildBinary(Expr lhs, Expr rhs, Fold fold, FoldReal foldReal) {
  Emitter *b = getEmitter(lhs, rhs);
  if (!b) {
    if (lhs.isUnknown() || rhs.isUnknown())
      return {};
    if (!lhs.getInteger() || !rhs.getInteger())
      return foldReal(*lhs.getNumber(), *rhs.getNumber());
    return Folded(fold(*lhs.getInteger(), *rhs.getInteger()))
        .value_or(kLargest);
  }
  Operands in(*b, lhs, rhs);
  // Not folded: a derivative rule must not give back a value of the forward
  // pass, which may yet be replaced.
  if (in.isFloat())
    return {*b, FloatOp::create(*b, in.lhs, in.rhs)};
  return {*b, b->createOrFold<IntegerOp>(in.lhs, in.rhs)};
}

Expr operator+(Expr lhs, Expr rhs) {
  if (lhs.is(0) || rhs.is(0))
    return lhs.is(0) ? rhs : lhs;
  return buildBinary<arith::AddFOp, arith::AddIOp>(
      lhs, rhs, llvm::checkedAdd<int64_t>, std::plus());
}

Expr operator-(Expr lhs, Expr rhs) {
  return buildBinary<arith::SubFOp, arith::SubIOp>(
      lhs, rhs, llvm::checkedSub<int64_t>, std::minus());
}

Expr operator*(Expr lhs, Expr rhs) {
  if (lhs.is(1) || rhs.is(1))
    return lhs.is(1) ? rhs : lhs;
  return buildBinary<arith::MulFOp, arith::MulIOp>(
      lhs, rhs, llvm::checkedMul<int64_t>, std::multiplies());
}

// Every divisor is a size. Where one is zero there is nothing to index, so any
// result will do.
Expr operator/(Expr lhs, Expr rhs) {
  if (rhs.is(0) && !isFloat(lhs))
    return 0;
  return buildBinary<arith::DivFOp, arith::DivSIOp>(
      lhs, rhs, [](int64_t a, int64_t b) { return b > 0 ? a / b : 0; },
      std::divides());
}

Expr operator%(Expr lhs, Expr rhs) {
  if (rhs.is(0) && !isFloat(lhs))
    return 0;
  return buildBinary<arith::RemFOp, arith::RemSIOp>(
      lhs, rhs, [](int64_t a, int64_t b) { return b > 0 ? a % b : 0; },
      [](double a, double b) { return std::fmod(a, b); });
}

Expr operator-(Expr x) {
  if (!isFloat(x))
    return 0 - x;
  if (std::optional<double> literal = x.getNumber())
    return -*literal;
  Emitter &b = *x.getEmitter();
  return {b, arith::NegFOp::create(b, x.getValue())};
}

template <typename Fold>
static Expr compare(Expr lhs, Expr rhs, arith::CmpFPredicate onFloats,
                    arith::CmpIPredicate onIntegers, Fold fold) {
  Emitter *b = getEmitter(lhs, rhs);
  if (!b) {
    if (lhs.isUnknown() || rhs.isUnknown())
      return {};
    if (!lhs.getInteger() || !rhs.getInteger())
      return fold(*lhs.getNumber(), *rhs.getNumber());
    return fold(*lhs.getInteger(), *rhs.getInteger());
  }
  Operands in(*b, lhs, rhs);
  if (in.isFloat())
    return {*b, arith::CmpFOp::create(*b, onFloats, in.lhs, in.rhs)};
  // As a signed number, true is the smaller.
  if (in.isBoolean())
    std::swap(in.lhs, in.rhs);
  return {*b, b->createOrFold<arith::CmpIOp>(onIntegers, in.lhs, in.rhs)};
}

Expr operator==(Expr lhs, Expr rhs) {
  return compare(lhs, rhs, arith::CmpFPredicate::OEQ, arith::CmpIPredicate::eq,
                 std::equal_to());
}

Expr operator!=(Expr lhs, Expr rhs) {
  return compare(lhs, rhs, arith::CmpFPredicate::UNE, arith::CmpIPredicate::ne,
                 std::not_equal_to());
}

Expr operator<(Expr lhs, Expr rhs) {
  return compare(lhs, rhs, arith::CmpFPredicate::OLT, arith::CmpIPredicate::slt,
                 std::less());
}

Expr operator<=(Expr lhs, Expr rhs) {
  return compare(lhs, rhs, arith::CmpFPredicate::OLE, arith::CmpIPredicate::sle,
                 std::less_equal());
}

/// `&&` or `||`, which an operand that equals `decisive` decides.
template <typename Op>
static Expr buildLogical(Expr lhs, Expr rhs, bool decisive) {
  if (lhs.is(decisive) || rhs.is(!decisive))
    return lhs;
  if (rhs.is(decisive) || lhs.is(!decisive))
    return rhs;
  Emitter *b = getEmitter(lhs, rhs);
  return b ? Expr(*b, Op::create(*b, lhs.getValue(), rhs.getValue())) : Expr();
}

Expr operator&&(Expr lhs, Expr rhs) {
  return buildLogical<arith::AndIOp>(lhs, rhs, false);
}

Expr operator||(Expr lhs, Expr rhs) {
  return buildLogical<arith::OrIOp>(lhs, rhs, true);
}

Expr operator!(Expr x) { return x == false; }

Expr select(Expr condition, Expr onTrue, Expr onFalse) {
  if (condition.isUnknown())
    return {};
  if (!condition.getValue())
    return condition.is(true) ? onTrue : onFalse;
  Emitter &b = *condition.getEmitter();
  Operands in(b, onTrue, onFalse);
  Expr result(b,
              arith::SelectOp::create(b, condition.getValue(), in.lhs, in.rhs));
  result.weak = in.isWeak && in.isFloat();
  return result;
}

static bool isBoolean(Expr x) {
  return x.getValue() && x.getValue().getType().isInteger(1);
}

Expr min(Expr lhs, Expr rhs) {
  if (isBoolean(lhs))
    return lhs && rhs;
  return buildBinary<arith::MinimumFOp, arith::MinSIOp>(
      lhs, rhs, [](int64_t a, int64_t b) { return std::min(a, b); },
      [](double a, double b) { return a < b || std::isnan(a) ? a : b; });
}

Expr max(Expr lhs, Expr rhs) {
  if (isBoolean(lhs))
    return lhs || rhs;
  return buildBinary<arith::MaximumFOp, arith::MaxSIOp>(
      lhs, rhs, [](int64_t a, int64_t b) { return std::max(a, b); },
      [](double a, double b) { return a > b || std::isnan(a) ? a : b; });
}

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

Expr product(Exprs sizes) {
  Expr total = 1;
  for (Expr size : sizes) {
    if (size.is(0))
      return 0;
    Emitter *b = getEmitter(total, size);
    if (!b || total.is(1) || size.is(1)) {
      total = total * size;
      continue;
    }
    Operands in(*b, total, size);
    auto wide = arith::MulUIExtendedOp::create(*b, in.lhs, in.rhs);
    Expr low(*b, wide.getLow()), high(*b, wide.getHigh());
    total = select(high == 0 && low >= 0, low, kLargest);
  }
  return total;
}

Expr linearize(Exprs indices, Exprs sizes) {
  Expr position = 0;
  for (auto [index, size] : llvm::zip_equal(indices, sizes))
    position = position.is(0) ? index : position * size + index;
  return position;
}

Sizes delinearize(Expr position, Exprs sizes) {
  Sizes indices(sizes.size());
  for (size_t dim = sizes.size(); dim-- > 1;) {
    indices[dim] = position % sizes[dim];
    position = position / sizes[dim];
  }
  if (!indices.empty())
    indices.front() = position;
  return indices;
}

Sizes join(std::initializer_list<Exprs> lists) {
  Sizes joined;
  for (Exprs list : lists)
    llvm::append_range(joined, list);
  return joined;
}

Sizes replaceAt(Exprs list, int64_t index, Expr element) {
  Sizes replaced(list);
  replaced[index] = element;
  return replaced;
}

//===----------------------------------------------------------------------===//
// Functions
//===----------------------------------------------------------------------===//

template <typename Op>
static Expr buildUnary(Expr x) {
  SGRAD_ASSERT(x.getValue() && "call the C library on a literal");
  Emitter &b = *x.getEmitter();
  return {b, Op::create(b, x.getValue())};
}

Expr abs(Expr x) { return buildUnary<math::AbsFOp>(x); }
Expr acos(Expr x) { return buildUnary<math::AcosOp>(x); }
Expr acosh(Expr x) { return buildUnary<math::AcoshOp>(x); }
Expr asin(Expr x) { return buildUnary<math::AsinOp>(x); }
Expr asinh(Expr x) { return buildUnary<math::AsinhOp>(x); }
Expr atan(Expr x) { return buildUnary<math::AtanOp>(x); }
Expr atanh(Expr x) { return buildUnary<math::AtanhOp>(x); }
Expr ceil(Expr x) { return buildUnary<math::CeilOp>(x); }
Expr cos(Expr x) { return buildUnary<math::CosOp>(x); }
Expr cosh(Expr x) { return buildUnary<math::CoshOp>(x); }
Expr erf(Expr x) { return buildUnary<math::ErfOp>(x); }
Expr exp(Expr x) { return buildUnary<math::ExpOp>(x); }
Expr expm1(Expr x) { return buildUnary<math::ExpM1Op>(x); }
Expr floor(Expr x) { return buildUnary<math::FloorOp>(x); }
Expr log(Expr x) { return buildUnary<math::LogOp>(x); }
Expr log1p(Expr x) { return buildUnary<math::Log1pOp>(x); }
Expr roundEven(Expr x) { return buildUnary<math::RoundEvenOp>(x); }
Expr sin(Expr x) { return buildUnary<math::SinOp>(x); }
Expr sinh(Expr x) { return buildUnary<math::SinhOp>(x); }
Expr sqrt(Expr x) { return buildUnary<math::SqrtOp>(x); }
Expr tan(Expr x) { return buildUnary<math::TanOp>(x); }
Expr tanh(Expr x) { return buildUnary<math::TanhOp>(x); }
Expr trunc(Expr x) { return buildUnary<math::TruncOp>(x); }

/// From here on, an f32 holds only even numbers.
static constexpr double kFirstRounded = 1 << 24;

/// The exponent may be rounded on its way to x's type, and so may those of the
/// derivatives. So where it is that large, the sign is computed apart.
static Expr buildIntegerPower(Expr x, Expr exponent) {
  Emitter &b = *x.getEmitter();
  Expr rounded = like(x, exponent);
  Expr unit(b,
            math::CopySignOp::create(b, like(x, 1).getValue(), x.getValue()));
  Expr flip = select(abs(rounded) >= kFirstRounded, unit, 1);
  Expr power = pow(x * flip, rounded);
  return power * select(exponent % 2 == 0, 1, flip);
}

Expr pow(Expr x, Expr exponent) {
  std::optional<double> power = exponent.getNumber();
  if (power == 0.0)
    return like(x, 1);
  if (power == 1.0)
    return x;
  if (power == 2.0 || power == 3.0)
    return pow(x, *power - 1) * x;
  if (power == 0.5)
    return sqrt(x);
  if (power == -0.5 || power == -1.0 || power == -2.0)
    return 1 / pow(x, -*power);
  if (power ? std::abs(*power) > kFirstRounded && std::fmod(*power, 1) == 0
            : !isFloat(exponent))
    return buildIntegerPower(x, exponent);
  Emitter &b = *x.getEmitter();
  Operands in(b, x, exponent);
  return {b, math::PowFOp::create(b, in.lhs, in.rhs)};
}

Expr sign(Expr x) { return select(x > 0, 1, select(x < 0, -1, like(x, 0))); }

/// exp(-|x|), without the kink that `abs` would give its derivatives at zero.
static Expr decay(Expr x) { return exp(select(x > 0, -x, x)); }

Expr sigmoid(Expr x) {
  Expr small = decay(x);
  return select(x > 0, 1, small) / (1 + small);
}

Expr softplus(Expr x) {
  Expr tail = log1p(decay(x));
  return select(x > 0, x, 0) + tail;
}

} // namespace sgrad
