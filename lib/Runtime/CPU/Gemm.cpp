//===- Gemm.cpp - Dense products through BLAS -----------------------------===//
//
// BLAS multiplies one tile on one thread. The tiles follow from the sizes
// alone, so the result does not depend on the number of threads, and calls from
// several threads never share the library's own team.
//
//===----------------------------------------------------------------------===//

#include "CPU/Gemm.h"

#include "CPU/Algorithms.h"
#include "CPU/CPUDevice.h"
#include "CPU/OpenBlas.h"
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

template <typename T>
void multiplyTiles(CPUDevice &device, int64_t batches, int64_t m, int64_t n,
                   int64_t k, MatrixRef<T> lhs, MatrixRef<T> rhs,
                   const Buffer &result) {
  Tiling tile = chooseTiling(batches, m, n, k);
  int64_t down = divideCeil(m, tile.rows), across = divideCeil(n, tile.columns);
  int64_t layers = divideCeil(k, tile.depth), size = batches * m * n;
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
    serialGemm(std::min(tile.rows, m - row), std::min(tile.columns, n - column),
               std::min(tile.depth, k - inner), a, b,
               out + layer * size + (batch * m + row) * n + column, n);
  });
  if (partials)
    sumPartials(device, partials.getBuffer(), result);
}

} // namespace

template <typename T>
void serialGemm(int64_t m, int64_t n, int64_t k, MatrixRef<T> lhs,
                MatrixRef<T> rhs, T *out, int64_t outStride, bool accumulate) {
  if (!m || !n)
    return;
  // With few rows, packing the right factor would cost as much as the product.
  constexpr int64_t kMaxThin = 256, kMinRows = 16;
  if (k > 0 && n <= kMaxThin && m >= kMinRows)
    return thinGemm(m, n, k, lhs, rhs, out, outStride, accumulate);
  int64_t largest = std::max({m, n, k, lhs.stride, rhs.stride, outStride});
  if (largest > std::numeric_limits<blasint>::max())
    fail("a dense product takes rows of at most ",
         std::numeric_limits<blasint>::max(), " elements, but got ", largest);
  ForkGuard guard;
  BlasScope scope;
  BlasScope::getGemm(T())(
      CblasRowMajor, lhs.transposed ? CblasTrans : CblasNoTrans,
      rhs.transposed ? CblasTrans : CblasNoTrans, m, n, k, 1, lhs.data,
      std::max<int64_t>(lhs.stride, 1), rhs.data,
      std::max<int64_t>(rhs.stride, 1), accumulate, out, outStride);
}

template void serialGemm(int64_t, int64_t, int64_t, MatrixRef<float>,
                         MatrixRef<float>, float *, int64_t, bool);
template void serialGemm(int64_t, int64_t, int64_t, MatrixRef<double>,
                         MatrixRef<double>, double *, int64_t, bool);

static Buffer gemm(CPUDevice &device, const GemmArgs &args) {
  const Buffer &lhs = args.lhs;
  int64_t m = lhs.getSize(args.transposeLhs ? -1 : -2);
  int64_t k = lhs.getSize(args.transposeLhs ? -2 : -1);
  int64_t n = args.rhs.getSize(args.transposeRhs ? -2 : -1);
  Shape shape = lhs.getShape();
  shape[shape.size() - 2] = m;
  shape.back() = n;
  if (!lhs.getNumElements() || !n)
    return device.allocateZeros(lhs.getElement(), shape);
  Buffer result = device.allocate(lhs.getElement(), shape);
  dispatchFloat(lhs.getElement(), [&](auto zero) {
    using T = decltype(zero);
    multiplyTiles<T>(
        device, lhs.getNumElements(0, lhs.getRank() - 2), m, n, k,
        {lhs.getData<T>(), lhs.getSize(-1), args.transposeLhs},
        {args.rhs.getData<T>(), args.rhs.getSize(-1), args.transposeRhs},
        result);
  });
  return result;
}

static const RegisterKernels<gemm> registration;

} // namespace sgrad::runtime::cpu
