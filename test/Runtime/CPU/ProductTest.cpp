//===- ProductTest.cpp - What only the CPU's products do ------------------===//

#include "SparseGrad/Runtime/Kernels/Product.h"
#include "DeviceTest.h"
#include "SparseGrad/Runtime/Kernels/Edges.h"

#include <cstring>

namespace sgrad::runtime::test {
namespace {

Dense transpose(const Dense &matrix) {
  int64_t rows = matrix.shape[0], columns = matrix.shape[1];
  Dense result({columns, rows});
  for (int64_t i = 0; i < matrix.size(); ++i)
    result[i % columns * rows + i / columns] = matrix[i];
  return result;
}

bool haveSameBits(const Buffer &lhs, const Buffer &rhs) {
  return lhs.getShape() == rhs.getShape() &&
         !std::memcmp(lhs.getData(), rhs.getData(), lhs.getBytes());
}

class CPUProductTest : public DeviceTest {
protected:
  void prepare(Entries newEntries, const Shape &shape, int64_t width) {
    entries = std::move(newEntries);
    pattern = makePattern(entries, shape);
    values = randomDense({int64_t(entries.size())});
    x = randomDense({shape[1], width});
    g = randomDense({shape[0], width});
  }

  /// A * x, and the gradients of the values and of x.
  std::array<Dense, 3> getReference() const {
    Dense y(g.shape), dots(values.shape), dx(x.shape);
    int64_t width = x.shape[1];
    for (int64_t i = 0; i < values.size(); ++i) {
      for (int64_t j = 0; j < width; ++j) {
        int64_t row = entries[i][0] * width + j;
        int64_t column = entries[i][1] * width + j;
        y[row] += values[i] * x[column];
        dots[i] += g[row] * x[column];
        dx[column] += values[i] * g[row];
      }
    }
    return {y, dots, dx};
  }

  /// Each call may take another variant, which must not show in the result.
  void checkCalls(int calls, SgradElement element = SGRAD_F32,
                  bool byColumns = false) {
    auto arrange = [&](const Dense &dense) {
      return byColumns && dense.shape.size() == 2 ? transpose(dense) : dense;
    };
    Buffer a = upload(values, element), right = upload(arrange(x), element);
    Buffer cotangent = upload(arrange(g), element);
    SpmmArgs forward{*pattern, a, right};
    forward.byColumns = byColumns;
    auto call = [&]() -> std::array<Buffer, 4> {
      auto [dots, dx] = kernels::spmmBackward(
          *device, {*pattern, a, right, cotangent, 1, byColumns});
      return {
          kernels::spmm(*device, forward), dots, dx,
          kernels::sddmm(*device, {*pattern, cotangent, right, 1, byColumns})};
    };
    std::array<Buffer, 4> first = call();
    std::array<Dense, 3> expected = getReference();
    for (int i = 0; i < 4; ++i)
      EXPECT_TRUE(isClose(first[i], arrange(expected[i < 3 ? i : 1]))) << i;
    for (int count = 1; count < calls; ++count) {
      std::array<Buffer, 4> next = call();
      for (int i = 0; i < 4; ++i)
        ASSERT_TRUE(haveSameBits(next[i], first[i])) << i << ", " << count;
    }
  }

  Entries entries;
  PatternRef pattern;
  Dense values{Shape()}, x{Shape()}, g{Shape()};
};

TEST_F(CPUProductTest, TuningNeverChangesTheBits) {
  for (int64_t width : {24, 64, 200, 256}) {
    SCOPED_TRACE(width);
    int64_t count = 1'200'000 / width;
    // A graph, a rectangle with hubs, and a matrix that is dense enough for
    // tiles.
    prepare(randomEntries({1500, 1500}, count), {1500, 1500}, width);
    checkCalls(20);
    prepare(randomEntriesWithHubs({1300, 2100}, count), {1300, 2100}, width);
    checkCalls(20, width == 200 ? SGRAD_F64 : SGRAD_F32);
    prepare(randomEntries({count / 100, 600}, 2 * count), {count / 100, 600},
            width);
    checkCalls(20);
  }
}

TEST_F(CPUProductTest, SeesChangedValues) {
  prepare(randomEntries({900, 700}, 20000), {900, 700}, 64);
  std::fill(values.data.begin(), values.data.end(), 0.5);
  Buffer a = upload(values, SGRAD_F32), cotangent = upload(g, SGRAD_F32);
  for (int64_t entry : {int64_t(0), values.size() / 2, values.size() - 1}) {
    Dense expected = getReference()[2];
    for (int call = 0; call < 4; ++call)
      EXPECT_TRUE(
          isClose(kernels::spmm(*device, {*pattern, a, cotangent, {}, true}),
                  expected));
    a.getData<float>()[entry] = float(values[entry] = 7);
  }
}

TEST_F(CPUProductTest, SharesGathersAmongEqualRows) {
  for (int64_t height : {2, 3, 5, 60}) {
    Entries blocks;
    for (const Shape &block : randomEntries({120 / height, 70}, 900 / height))
      for (int64_t i = 0; i < 2 * height; ++i)
        blocks.push_back({block[0] * height + i / 2, 2 * block[1] + i % 2});
    std::sort(blocks.begin(), blocks.end());
    for (int64_t width : {1, 5, 16, 70, 700}) {
      SCOPED_TRACE(formatShape({height, width}));
      prepare(blocks, {123, 140}, width);
      checkCalls(width == 700 ? 8 : 1, kFloats[height % 2]);
    }
  }
}

TEST_F(CPUProductTest, TakesOperandsByColumns) {
  for (int64_t width : {0, 1, 7, 64, 150, 400}) {
    SCOPED_TRACE(width);
    prepare(randomEntriesWithHubs({70, 1100}, 3000), {70, 1100}, width);
    for (SgradElement element : kFloats)
      checkCalls(width == 400 ? 8 : 1, element, /*byColumns=*/true);
    for (const Shape &shape : listShapes(2)) {
      prepare({}, shape, width);
      checkCalls(1, SGRAD_F32, /*byColumns=*/true);
    }
  }
}

TEST_F(CPUProductTest, MultipliesDenseFactorsInEveryForm) {
  std::vector<Shape> sizes = listShapes(3);
  sizes.insert(
      sizes.end(),
      {{70, 300, 30}, {6, 9, 700}, {1, 40, 7}, {9, 1, 3000}, {13, 70, 1027}});
  for (const Shape &size : sizes) {
    int64_t m = size[0], n = size[1], k = size[2];
    Dense lhs = randomHalves({m, k}), rhs = randomHalves({n, k});
    Dense expected({m, n});
    for (int64_t i = 0; i < m * n; ++i)
      for (int64_t j = 0; j < k; ++j)
        expected[i] += lhs[i / n * k + j] * rhs[i % n * k + j];
    for (SgradElement element : {SGRAD_F32, SGRAD_F64, SGRAD_BF16})
      for (bool flips : {false, true}) {
        SCOPED_TRACE(formatShape({m, n, k, element, flips}));
        Buffer left = upload(lhs, element);
        Buffer right = upload(flips ? rhs : transpose(rhs), element);
        Buffer packed = kernels::pack(*device, {right, flips});
        EXPECT_TRUE(
            isClose(kernels::packedGemm(*device, {left, packed, n}), expected));
        EXPECT_TRUE(
            isClose(kernels::gemm(*device,
                                  {upload(transpose(lhs), element), right, true,
                                   flips, /*widens=*/element == SGRAD_BF16}),
                    expected));
      }
  }
}

} // namespace
} // namespace sgrad::runtime::test
