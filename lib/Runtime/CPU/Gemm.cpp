//===- Gemm.cpp - Dense products ------------------------------------------===//
//
// Each task multiplies one tile. The tiles follow from the sizes alone, so the
// result does not depend on the number of threads.
//
//===----------------------------------------------------------------------===//

#include "CPU/Gemm.h"

#include "CPU/Algorithms.h"
#include "CPU/CPUDevice.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Gemm.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

template <typename T>
static void finishRowsOf(const LinearArgs &args, T *out, int64_t rows,
                         int64_t first, int64_t columns) {
  const T *__restrict bias = args.bias.getData<T>() + first;
  const auto slope = T(args.negativeSlope);
  const bool relu = args.relu;
  for (; rows--; out += args.bias.getSize(0)) {
    for (int64_t j = 0; j < columns; ++j)
      out[j] += bias[j];
    for (int64_t j = 0; relu && slope == 0 && j < columns; ++j)
      out[j] = out[j] <= 0 ? 0 : out[j];
    for (int64_t j = 0; relu && slope != 0 && j < columns; ++j)
      out[j] *= out[j] > 0 ? 1 : slope;
  }
}

/// Applies the bias and the activation to a tile whose columns start at
/// `first`.
static void finishRows(const LinearArgs &args, void *tile, int64_t rows,
                       int64_t first, int64_t columns) {
  dispatchFloat(args.bias.getElement(), [&](auto zero) {
    finishRowsOf(args, static_cast<decltype(zero) *>(tile), rows, first,
                 columns);
  });
}

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(finishRows);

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

template <typename T>
void multiplyTiles(CPUDevice &device, const LinearArgs &args, int64_t k,
                   const Buffer &result) {
  const int64_t m = result.getSize(-2), n = result.getSize(-1);
  const int64_t size = result.getNumElements(), batches = size / (m * n);
  MatrixRef<T> lhs{args.lhs.getData<T>(), args.lhs.getSize(-1),
                   args.transposeLhs};
  MatrixRef<T> rhs{args.rhs.getData<T>(), args.rhs.getSize(-1),
                   args.transposeRhs};
  Tiling tile = chooseTiling(batches, m, n, std::max<int64_t>(k, 1));
  int64_t down = divideCeil(m, tile.rows), across = divideCeil(n, tile.columns);
  int64_t layers = k ? divideCeil(k, tile.depth) : 0;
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
    serialGemm(rows, columns, std::min(tile.depth, k - inner), a, b, to, n);
    if (args.bias && layers == 1)
      HWY_DYNAMIC_DISPATCH(finishRows)(args, to, rows, column, columns);
  });
  if (partials)
    sumPartials(device, partials.getBuffer(), result);
  if (args.bias && layers != 1)
    HWY_DYNAMIC_DISPATCH(finishRows)(args, result.getData(), batches * m, 0, n);
}

} // namespace

/// Here the bias may be absent, and the activation is then left out too.
static Buffer linear(CPUDevice &device, const LinearArgs &args) {
  const Buffer &lhs = args.lhs;
  int64_t k = lhs.getSize(args.transposeLhs ? -2 : -1);
  Shape shape = lhs.getShape();
  shape[shape.size() - 2] = lhs.getSize(args.transposeLhs ? -1 : -2);
  shape.back() = args.rhs.getSize(args.transposeRhs ? -2 : -1);
  Buffer result = k ? device.allocate(lhs.getElement(), shape)
                    : device.allocateZeros(lhs.getElement(), shape);
  if (result.getNumElements())
    dispatchFloat(lhs.getElement(), [&](auto zero) {
      multiplyTiles<decltype(zero)>(device, args, k, result);
    });
  return result;
}

static Buffer gemm(CPUDevice &device, const GemmArgs &args) {
  return linear(device, {args.lhs, args.rhs, /*bias=*/{}, args.transposeLhs,
                         args.transposeRhs});
}

static const RegisterKernels<gemm, linear> registration;

} // namespace sgrad::runtime::cpu
#endif
