//===- ScalarRules.cpp - Derivatives of arith and math ops ----------------===//

#include "Activity.h"
#include "Rules.h"

#include "SparseGrad/Dialect/Ops/ActivationOps.h"
#include "SparseGrad/Dialect/Ops/MathOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
namespace numbers = llvm::numbers;

namespace sgrad {
namespace {

/// An op at one point: its first three operands, its result and the cotangent.
struct Point {
  Expr a, b, c, y, g;
  /// The operand whose gradient is wanted.
  unsigned index;

  Expr self() const { return index == 0 ? a : b; }
  Expr other() const { return index == 0 ? b : a; }
};

using Formula = Expr (*)(const Point &);

} // namespace

/// Of a maximum or a minimum; a tie shares the gradient.
static Expr share(const Point &p, Expr loses) {
  return select(loses, 0, select(p.a == p.b, p.g * 0.5, p.g));
}

/// Of an angle. As in PyTorch, it is zero at the origin.
static Expr turn(const Point &p) {
  Expr square = p.a * p.a + p.b * p.b;
  return p.g * (p.index == 0 ? p.b : -p.a) / select(square == 0, 1, square);
}

#define RULE(Op, formula)                                                      \
  {Op::getOperationName(), [](const Point &p) -> Expr { return formula; }}

static const llvm::StringMap<Formula> &getFormulas() {
  static const llvm::StringMap<Formula> formulas{
      RULE(arith::AddFOp, p.g),
      RULE(arith::SubFOp, p.index == 0 ? p.g : -p.g),
      RULE(arith::MulFOp, p.g * p.other()),
      RULE(arith::DivFOp, p.index == 0 ? p.g / p.b : -p.g * (p.y / p.b)),
      RULE(arith::RemFOp, p.index == 0 ? p.g : -p.g * ((p.a - p.y) / p.b)),
      RULE(arith::NegFOp, NegOp::derive(p.a, p.y, p.g)),
      RULE(arith::MaximumFOp, share(p, p.self() < p.other())),
      RULE(arith::MinimumFOp, share(p, p.self() > p.other())),
      RULE(arith::MaxNumFOp, share(p, p.self() != p.y)),
      RULE(arith::MinNumFOp, share(p, p.self() != p.y)),
      RULE(arith::SelectOp,
           p.index == 1 ? select(p.a, p.g, 0) : select(p.a, 0, p.g)),
      RULE(arith::ExtFOp, like(p.a, p.g)),
      RULE(arith::TruncFOp, like(p.a, p.g)),
      RULE(math::AbsFOp, AbsOp::derive(p.a, p.y, p.g)),
      RULE(math::AcosOp, AcosOp::derive(p.a, p.y, p.g)),
      RULE(math::AcoshOp, AcoshOp::derive(p.a, p.y, p.g)),
      RULE(math::AsinOp, AsinOp::derive(p.a, p.y, p.g)),
      RULE(math::AsinhOp, AsinhOp::derive(p.a, p.y, p.g)),
      RULE(math::AtanOp, AtanOp::derive(p.a, p.y, p.g)),
      RULE(math::Atan2Op, turn(p)),
      RULE(math::AtanhOp, AtanhOp::derive(p.a, p.y, p.g)),
      RULE(math::CbrtOp, p.g / (3 * p.y * p.y)),
      RULE(math::ClampFOp, select(p.index == 0   ? p.a >= p.b && p.a <= p.c
                                  : p.index == 1 ? p.a < p.b
                                                 : p.a > p.c,
                                  p.g, 0)),
      RULE(math::CopySignOp,
           p.index == 0 ? p.g * sign(p.a) * sign(p.y) : like(p.g, 0)),
      RULE(math::CosOp, -p.g * sin(p.a)),
      RULE(math::CoshOp, p.g * sinh(p.a)),
      RULE(math::ErfOp, ErfOp::derive(p.a, p.y, p.g)),
      RULE(math::ErfcOp, ErfOp::derive(p.a, p.y, -p.g)),
      RULE(math::ExpOp, ExpOp::derive(p.a, p.y, p.g)),
      RULE(math::Exp2Op, p.g * p.y * numbers::ln2),
      RULE(math::ExpM1Op, Expm1Op::derive(p.a, p.y, p.g)),
      RULE(math::FmaOp, p.index == 2 ? p.g : p.g * p.other()),
      RULE(math::LogOp, LogOp::derive(p.a, p.y, p.g)),
      RULE(math::Log10Op, p.g / (p.a * numbers::ln10)),
      RULE(math::Log1pOp, Log1pOp::derive(p.a, p.y, p.g)),
      RULE(math::Log2Op, p.g / (p.a * numbers::ln2)),
      RULE(math::PowFOp,
           p.index == 0
               ? select(p.b == 0, 0, p.g * p.b * pow(p.a, p.b - 1))
               : select(p.a == 0 && p.b >= 0, 0, p.g * p.y * log(p.a))),
      RULE(math::RsqrtOp, RsqrtOp::derive(p.a, p.y, p.g)),
      RULE(math::SinOp, SinOp::derive(p.a, p.y, p.g)),
      RULE(math::SinhOp, SinhOp::derive(p.a, p.y, p.g)),
      RULE(math::SqrtOp, SqrtOp::derive(p.a, p.y, p.g)),
      RULE(math::TanOp, TanOp::derive(p.a, p.y, p.g)),
      RULE(math::TanhOp, TanhOp::derive(p.a, p.y, p.g)),
      RULE(math::CeilOp, like(p.g, 0)),
      RULE(math::FloorOp, like(p.g, 0)),
      RULE(math::RoundOp, like(p.g, 0)),
      RULE(math::RoundEvenOp, like(p.g, 0)),
      RULE(math::TruncOp, like(p.g, 0)),
  };
  return formulas;
}

#undef RULE

/// A select on one condition is a branch, and `scf.if` simplifies to it. So the
/// operand that it does not choose is not reached.
static LogicalResult differentiateBranch(arith::SelectOp op,
                                         ReverseSweep &sweep) {
  Emitter &b = sweep.getEmitter();
  Expr condition = sweep.copyCondition(op.getCondition());
  Value g = sweep.lookup(op);
  // Whole tensors may differ in their sizes and patterns.
  if (!op.getType().isFloat())
    return sweep.branch(condition, [&](ReverseSweep &side, bool isThen) {
      side.accumulate(isThen ? op.getTrueValue() : op.getFalseValue(), g);
      return success();
    });
  sweep.accumulate(op.getTrueValue(),
                   b.materialize(select(condition, b.wrap(g), 0)), condition);
  sweep.accumulate(op.getFalseValue(),
                   b.materialize(select(condition, 0, b.wrap(g))), !condition);
  return success();
}

namespace {
struct ScalarRule : DifferentiableOpInterface::FallbackModel<ScalarRule> {
  bool isDifferentiableOperand(Operation *, unsigned) const { return true; }
  bool isDifferentiableResult(Operation *, unsigned) const { return true; }

  LogicalResult buildVjp(Operation *op, ReverseSweep &sweep) const {
    if (isBranchingSelect(op))
      return differentiateBranch(cast<arith::SelectOp>(op), sweep);

    Formula formula = getFormulas().lookup(op->getName().getStringRef());
    Values values{op->getResult(0), sweep.lookup(op->getResult(0))};
    llvm::append_range(values, op->getOperands());
    for (OpOperand &operand : op->getOpOperands())
      sweep.accumulate(operand.get(), [&] {
        return sweep.getEmitter().map(values, [&](Exprs in) {
          Sizes x(in.drop_front(2));
          x.resize(3);
          return formula(
              {x[0], x[1], x[2], in[0], in[1], operand.getOperandNumber()});
        });
      });
    return success();
  }
};
} // namespace

void registerScalarDerivatives(DialectRegistry &registry) {
  static constexpr auto attach = [](Dialect *dialect) {
    attachToOps<ScalarRule>(dialect, [](OperationName name) {
      return getFormulas().contains(name.getStringRef());
    });
  };
  registry.addExtension(
      +[](MLIRContext *, arith::ArithDialect *dialect) { attach(dialect); });
  registry.addExtension(
      +[](MLIRContext *, math::MathDialect *dialect) { attach(dialect); });
}

} // namespace sgrad
