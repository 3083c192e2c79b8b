//===- RandomKernels.cpp - Random draws, in upstream ops ------------------===//
//
// An exported program draws the same numbers as Runtime/Philox.h.
//
//===----------------------------------------------------------------------===//

#include "Export.h"
#include "Loops.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Runtime/Philox.h"

using namespace mlir;

namespace sgrad {

namespace philox = runtime::philox;

template <typename Op>
static Expr applyBits(Emitter &b, Expr lhs, Expr rhs) {
  Value left = b.materialize(lhs, b.getI64Type());
  return b.wrap(Op::create(b, left, b.materialize(rhs, b.getI64Type())));
}

static Expr getLow(Emitter &b, Expr x) {
  return applyBits<arith::AndIOp>(b, x, UINT32_MAX);
}

static Expr shiftDown(Emitter &b, Expr x, int bits) {
  return applyBits<arith::ShRUIOp>(b, x, bits);
}

static Expr joinWords(Emitter &b, Expr low, Expr high) {
  return applyBits<arith::ShLIOp>(b, high, 32) + low;
}

/// `philox::generate`, with each word in an i64.
static Sizes generateBlock(Emitter &b, Expr seed, Expr counter,
                           int stream = 0) {
  Sizes c{getLow(b, counter), shiftDown(b, counter, 32), stream, 0};
  Expr key0 = getLow(b, seed), key1 = shiftDown(b, seed, 32);
  auto mix = [&](Expr product, Expr word, Expr key) {
    return applyBits<arith::XOrIOp>(
        b, applyBits<arith::XOrIOp>(b, shiftDown(b, product, 32), word), key);
  };
  for (int round = 0; round < philox::kRounds; ++round) {
    Expr p0 = c[0] * philox::kMultiplier0, p1 = c[2] * philox::kMultiplier1;
    c = {mix(p1, c[1], key0), getLow(b, p1), mix(p0, c[3], key1),
         getLow(b, p0)};
    key0 = getLow(b, key0 + philox::kKeyStep0);
    key1 = getLow(b, key1 + philox::kKeyStep1);
  }
  return c;
}

/// The top 24 bits of word `i` of the seed's stream.
static Expr drawBits(Emitter &b, Value seed, Expr i) {
  Sizes c = generateBlock(b, b.wrap(seed), i / 4);
  Expr isOdd = i % 2 == 1;
  return shiftDown(
      b,
      select(i % 4 < 2, select(isOdd, c[1], c[0]), select(isOdd, c[3], c[2])),
      8);
}

static Expr drawUniform(Emitter &b, Value seed, Expr i, Type element) {
  if (!element.isF64())
    return convert(b, drawBits(b, seed, i), element) * 0x1p-24;
  Sizes c = generateBlock(b, b.wrap(seed), i / 2);
  Expr bits =
      select(i % 2 == 0, joinWords(b, c[0], c[1]), joinWords(b, c[2], c[3]));
  return convert(b, shiftDown(b, bits, 11), element) * 0x1p-53;
}

static Values drawEach(Emitter &b, ValueRange given,
                       function_ref<Expr(Expr)> draw) {
  Sizes sizes = b.wrap(given);
  return {b.generate(sizes, [&](Exprs i) {
    return draw(convert(b, linearize(i, sizes), b.getIndexType()));
  })};
}

std::optional<Values> lowerRandomOp(Emitter &b, Operation *op) {
  if (auto uniform = dyn_cast<rt::UniformOp>(op))
    return drawEach(b, uniform.getSizes(), [&](Expr i) {
      return drawUniform(b, uniform.getSeed(), i, getElementType(uniform));
    });
  if (auto mask = dyn_cast<rt::KeepMaskOp>(op)) {
    Expr threshold = asI64(b, b.wrap(mask.getDropout()) * 0x1p24);
    return drawEach(b, mask.getSizes(), [&](Expr i) {
      return drawBits(b, mask.getSeed(), i) >= threshold;
    });
  }
  auto fold = dyn_cast<rt::FoldSeedOp>(op);
  if (!fold)
    return std::nullopt;
  Sizes c = generateBlock(b, b.wrap(fold.getSeed()), b.wrap(fold.getData()),
                          /*stream=*/1);
  return Values{b.materialize(joinWords(b, c[0], c[1]))};
}

} // namespace sgrad
