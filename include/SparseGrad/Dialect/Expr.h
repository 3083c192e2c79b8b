//===- Expr.h - Scalar arithmetic that builds IR ----------------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_EXPR_H
#define SPARSEGRAD_DIALECT_EXPR_H

#include "mlir/IR/Value.h"

#include <variant>

namespace sgrad {

class Emitter;

/// A scalar SSA value, a literal, or unknown. Operators build `arith` and
/// `math` ops, and fold integer literals without building any. So the same
/// formula gives a static size to the verifier and a dynamic one to generated
/// code.
///
/// A literal takes the type of the other operand, and so does a `select`
/// between two fractional literals. Integers convert to `index` or to a float
/// as needed. Anything with an unknown operand is unknown.
class Expr {
public:
  Expr() = default;
  Expr(Emitter &emitter, mlir::Value value);
  template <typename T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Expr(T literal) {
    if constexpr (std::is_same_v<T, bool>)
      state = literal;
    else if constexpr (std::is_integral_v<T>)
      state = static_cast<int64_t>(literal);
    else
      state = static_cast<double>(literal);
  }

  bool isUnknown() const { return std::holds_alternative<Unknown>(state); }
  /// Whether this is the integer or boolean literal `literal`.
  bool is(int64_t literal) const { return getInteger() == literal; }
  bool isBoolean() const { return std::holds_alternative<bool>(state); }
  std::optional<int64_t> getInteger() const;
  /// Any literal, as a double.
  std::optional<double> getNumber() const;
  /// Null unless this is an SSA value.
  mlir::Value getValue() const;
  Emitter *getEmitter() const { return emitter; }
  /// Whether this value is an f64 only for want of an operand with a type.
  bool isWeaklyTyped() const { return weak; }

private:
  friend Expr select(Expr condition, Expr onTrue, Expr onFalse);

  using Unknown = std::monostate;
  std::variant<Unknown, bool, int64_t, double, mlir::Value> state;
  Emitter *emitter = nullptr;
  bool weak = false;
};

using Exprs = llvm::ArrayRef<Expr>;
using Sizes = llvm::SmallVector<Expr, 4>;

Expr operator+(Expr lhs, Expr rhs);
Expr operator-(Expr lhs, Expr rhs);
Expr operator*(Expr lhs, Expr rhs);
/// On integers, these two round towards zero.
Expr operator/(Expr lhs, Expr rhs);
Expr operator%(Expr lhs, Expr rhs);
Expr operator-(Expr x);

Expr operator==(Expr lhs, Expr rhs);
Expr operator!=(Expr lhs, Expr rhs);
Expr operator<(Expr lhs, Expr rhs);
Expr operator<=(Expr lhs, Expr rhs);
inline Expr operator>(Expr lhs, Expr rhs) { return rhs < lhs; }
inline Expr operator>=(Expr lhs, Expr rhs) { return rhs <= lhs; }
Expr operator&&(Expr lhs, Expr rhs);
Expr operator||(Expr lhs, Expr rhs);
Expr operator!(Expr x);

Expr select(Expr condition, Expr onTrue, Expr onFalse);
/// These two propagate NaN.
Expr min(Expr lhs, Expr rhs);
Expr max(Expr lhs, Expr rhs);

/// `x` as a value of `type`.
Expr convert(Emitter &emitter, Expr x, mlir::Type type);
/// `x` in the type of the SSA value `model`.
Expr like(Expr model, Expr x);

inline Expr ceilDiv(Expr lhs, Expr rhs) { return (lhs + (rhs - 1)) / rhs; }
/// The product of non-negative sizes, which saturates instead of wrapping.
Expr product(Exprs sizes);
/// The row-major position of `indices` in an array of `sizes`, and its inverse.
Expr linearize(Exprs indices, Exprs sizes);
Sizes delinearize(Expr position, Exprs sizes);
/// The lists, one after another.
Sizes join(std::initializer_list<Exprs> lists);
/// `list` with one element replaced.
Sizes replaceAt(Exprs list, int64_t index, Expr element);

Expr abs(Expr x);
Expr acos(Expr x);
Expr acosh(Expr x);
Expr asin(Expr x);
Expr asinh(Expr x);
Expr atan(Expr x);
Expr atanh(Expr x);
Expr ceil(Expr x);
Expr cos(Expr x);
Expr cosh(Expr x);
Expr erf(Expr x);
Expr exp(Expr x);
Expr expm1(Expr x);
Expr floor(Expr x);
Expr log(Expr x);
Expr log1p(Expr x);
Expr roundEven(Expr x);
Expr sin(Expr x);
Expr sinh(Expr x);
Expr sqrt(Expr x);
Expr tan(Expr x);
Expr tanh(Expr x);
Expr trunc(Expr x);
Expr pow(Expr x, Expr exponent);
inline Expr square(Expr x) { return x * x; }
/// -1, 0 or 1, and 0 for NaN.
Expr sign(Expr x);
/// These two, and their derivatives, stay finite at any argument.
Expr sigmoid(Expr x);
Expr softplus(Expr x);

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_EXPR_H
