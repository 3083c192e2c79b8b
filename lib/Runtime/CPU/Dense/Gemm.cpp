//===- Gemm.cpp - Dense products ------------------------------------------===//
//
// Each task multiplies one tile. The tiles follow from the sizes alone, so the
// result does not depend on the number of threads.
//
//===----------------------------------------------------------------------===//

#include "Gemm.h"

#include "CPU/Device/Algorithms.h"
#include "CPU/Device/CPUDevice.h"
#include "Factors.h"
#include "SparseGrad/Runtime/Kernels/Edges.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

#include <algorithm>

namespace sgrad::runtime::cpu {
namespace {

struct Tiling {
  int64_t rows, columns, depth;
};

/// Halves the tile until there are enough to share out, for as long as each
/// repays packing its operands.
Tiling chooseTiling(int64_t batches, int64_t m, int64_t n, int64_t k) {
  constexpr int64_t kEnoughTiles = 64, kMinSide = 256, kMinDepth = 1024;
  constexpr int64_t kMaxSide = 1 << 14;
  constexpr double kMinWork = 1 << 17;
  auto halve = [](int64_t &side) { side = divideCeil(side, 32) * 16; };
  Tiling tile{std::min(m, kMaxSide), std::min(n, kMaxSide),
              std::min(k, kMaxEntries)};
  while (true) {
    int64_t tiles = batches * divideCeil(m, tile.rows) *
                    divideCeil(n, tile.columns) * divideCeil(k, tile.depth);
    if (tiles >= kEnoughTiles ||
        double(tile.rows) * tile.columns * tile.depth < kMinWork)
      return tile;
    int64_t &longer = tile.rows >= tile.columns ? tile.rows : tile.columns;
    int64_t minSide = tiles < 2   ? kMinSide / 4
                      : tiles < 8 ? kMinSide
                                  : 2 * kMinSide;
    if (tile.depth >= std::max(kMinDepth, 8 * longer))
      halve(tile.depth);
    else if (longer > minSide)
      halve(longer);
    else
      return tile;
  }
}

/// The kernels for a product of `element` with `columns` columns, and the form
/// in which they take its factors.
class Multiplier {
public:
  Multiplier(CPUDevice &device, SgradElement element, int64_t columns)
      : device(device), isHalf(element == SGRAD_BF16),
        pairs(isHalf && columns > 1 ? chooseSerialKernels().pairs : nullptr) {}

  Buffer prepare(const Buffer &factor, bool sumsLast) const {
    return pairs    ? pairFactor(device, factor, sumsLast)
           : isHalf ? widenFactor(device, factor)
                    : factor;
  }
  /// Calls `fn` with the kernels for a prepared `factor`.
  template <typename Fn>
  void dispatch(const Buffer &factor, const Fn &fn) const {
    if (pairs)
      return fn(*pairs);
    dispatchFloat(factor.getElement(),
                  [&](auto zero) { fn(getSerialProducts<decltype(zero)>()); });
  }

private:
  CPUDevice &device;
  bool isHalf;
  const SerialProducts<float> *pairs;
};

template <typename T>
void multiplyTiles(CPUDevice &device, const SerialProducts<T> &products,
                   const GemmArgs &args, int64_t k, const Buffer &result) {
  const int64_t m = result.getSize(-2), n = result.getSize(-1);
  const int64_t size = result.getNumElements(), batches = size / (m * n);
  MatrixRef<T> lhs{args.lhs.getData<T>(), args.lhs.getSize(-1),
                   args.transposeLhs};
  MatrixRef<T> rhs{args.rhs.getData<T>(), args.rhs.getSize(-1),
                   args.transposeRhs};
  Lookahead *lookahead = device.getLookahead();
  Tiling tile = lookahead ? Tiling{m, n, k} : chooseTiling(batches, m, n, k);
  int64_t down = divideCeil(m, tile.rows), across = divideCeil(n, tile.columns);
  int64_t layers = divideCeil(k, tile.depth);
  Array<T> partials;
  if (layers > 1)
    partials = device.allocateArray<T>(checkedProduct(layers, size));
  T *out = partials ? partials.data() : result.getData<T>();

  double cost = double(tile.rows) * tile.columns * tile.depth + 512;
  device.forEach(layers * batches * down * across, cost, [&](int64_t task) {
    int64_t column = task % across * tile.columns;
    int64_t row = task / across % down * tile.rows;
    int64_t batch = task / (across * down) % batches;
    int64_t layer = task / (across * down * batches);
    int64_t inner = layer * tile.depth;
    MatrixRef<T> a = lhs.from(row, inner), b = rhs.from(inner, column);
    a.data += batch * m * k;
    b.data += batch * k * n;
    int64_t rows = std::min(tile.rows, m - row);
    int64_t columns = std::min(tile.columns, n - column);
    T *to = out + layer * size + (batch * m + row) * n + column;
    products.multiply(rows, columns, std::min(tile.depth, k - inner), a, b, to,
                      n, lookahead);
  });
  if (partials)
    sumPartials(device, partials.getBuffer(), result);
}

} // namespace

static Buffer gemm(CPUDevice &device, const GemmArgs &args) {
  if (args.lhs.getElement() == SGRAD_BF16 && !args.widens)
    fail("on bf16, this 'gemm' needs 'widens'");
  Shape shape = args.lhs.getShape();
  shape[shape.size() - 2] = args.lhs.getSize(args.transposeLhs ? -1 : -2);
  shape.back() = args.rhs.getSize(args.transposeRhs ? -2 : -1);
  SgradElement element = getAccumulatorElement(args.lhs.getElement());
  if (!args.lhs.getNumElements() || !args.rhs.getNumElements())
    return device.allocateZeros(element, shape);

  Multiplier multiplier(device, args.lhs.getElement(), shape.back());
  GemmArgs prepared = args;
  prepared.lhs = multiplier.prepare(args.lhs, !args.transposeLhs);
  prepared.rhs = multiplier.prepare(args.rhs, args.transposeRhs);
  Buffer result = device.allocate(element, shape);
  multiplier.dispatch(prepared.lhs, [&](const auto &products) {
    multiplyTiles(device, products, prepared,
                  prepared.lhs.getSize(args.transposeLhs ? -2 : -1), result);
  });
  return result;
}

template <typename T>
static T *getData(const SerialProducts<T> &, const Buffer &buffer) {
  return buffer.getData<T>();
}

static Buffer pack(CPUDevice &device, const PackArgs &args) {
  int64_t n = args.matrix.getSize(!args.transposed);
  if (!args.matrix.getNumElements())
    return device.allocate(getAccumulatorElement(args.matrix.getElement()),
                           {0});
  Multiplier multiplier(device, args.matrix.getElement(), n);
  Buffer matrix = multiplier.prepare(args.matrix, args.transposed);
  int64_t k = matrix.getSize(args.transposed);
  Buffer packed = device.allocate(matrix.getElement(), {getPackedSize(k, n)});
  multiplier.dispatch(matrix, [&](const auto &products) {
    products.pack(
        n, k, {getData(products, matrix), matrix.getSize(1), args.transposed},
        getData(products, packed));
  });
  return packed;
}

static Buffer packedGemm(CPUDevice &device, const PackedGemmArgs &args) {
  int64_t m = args.lhs.getSize(0), n = args.columns;
  if (!args.lhs.getNumElements() || !n)
    return device.allocateZeros(args.packed.getElement(), {m, n});
  Multiplier multiplier(device, args.lhs.getElement(), n);
  Buffer lhs = multiplier.prepare(args.lhs, /*sumsLast=*/true);
  Buffer result = device.allocate(lhs.getElement(), {m, n});
  multiplier.dispatch(lhs, [&](const auto &products) {
    int64_t k = lhs.getSize(1);
    products.multiplyPacked(m, n, k, {getData(products, lhs), k},
                            getData(products, args.packed),
                            getData(products, result), device.getLookahead());
  });
  return result;
}

static const RegisterKernels<gemm, pack, packedGemm> registration;

} // namespace sgrad::runtime::cpu
