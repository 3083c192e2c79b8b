//===- Exponential.cpp - exp without a call -------------------------------===//
//
// exp(x) = 2^n exp(r), where n is the integer nearest to x / ln 2, and Taylor's
// series gives exp(r). Unlike upstream's approximation, it is right for
// denormal results too. The error is about one unit in the last place.
//
//===----------------------------------------------------------------------===//

#include "Exponential.h"

#include "SparseGrad/Dialect/Emitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace sgrad {

static Value buildExponential(Emitter &b, Expr x) {
  Type f32 = b.getF32Type(), i32 = b.getI32Type();
  auto multiplyAdd = [&](Expr lhs, Expr rhs, Expr addend) {
    return b.wrap(LLVM::FMulAddOp::create(b, b.materialize(lhs, f32),
                                          b.materialize(rhs, f32),
                                          b.materialize(addend, f32)));
  };
  // Beyond these, the result is 0 or infinite already. A NaN passes.
  x = select(x < -104.0, -104.0, x);
  x = select(x > 89.0, 89.0, x);

  // Adding 1.5 * 2^23 rounds to an integer, which the low bits then hold.
  constexpr double kShift = 0x1.8p23;
  Expr shifted = multiplyAdd(x, llvm::numbers::log2e, kShift);
  Expr n = shifted - kShift;
  // The first part of ln 2 has so few bits that its multiples are exact.
  constexpr double kHigh = 0x1.63p-1;
  Expr r =
      multiplyAdd(n, kHigh - llvm::numbers::ln2, multiplyAdd(n, -kHigh, x));

  Expr series = 1.0 / 5040;
  for (double factorial : {720, 120, 24, 6, 2, 1, 1})
    series = multiplyAdd(series, r, 1 / factorial);

  // In two steps, since 2^n itself may be out of range.
  auto constant = [&](int64_t value) { return b.materialize(value, i32); };
  constexpr int64_t kShiftBits = 0x4b400000, kBias = 127, kFractionBits = 23;
  Expr exponent =
      b.wrap(arith::BitcastOp::create(b, i32, b.materialize(shifted))) -
      kShiftBits;
  Expr half =
      b.wrap(arith::ShRSIOp::create(b, b.materialize(exponent), constant(1)));
  for (Expr part : {half, exponent - half})
    series = series * b.wrap(arith::BitcastOp::create(
                          b, f32,
                          arith::ShLIOp::create(b, b.materialize(part + kBias),
                                                constant(kFractionBits))));
  return b.materialize(series);
}

void expandExponentials(Operation *root) {
  root->walk([](math::ExpOp op) {
    if (!op.getType().isF32())
      return;
    Emitter b(op);
    op.replaceAllUsesWith(buildExponential(b, b.wrap(op.getOperand())));
    op.erase();
  });
}

} // namespace sgrad
