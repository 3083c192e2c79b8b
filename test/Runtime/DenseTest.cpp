//===- DenseTest.cpp - Kernels on dense data ------------------------------===//

#include "DeviceTest.h"

#include "Checks.h"
#include "SparseGrad/Runtime/Kernels/Indexing.h"
#include "SparseGrad/Runtime/Kernels/Product.h"
#include "SparseGrad/Runtime/Kernels/Random.h"
#include "SparseGrad/Runtime/Philox.h"

#include <cmath>

namespace sgrad::runtime::test {
namespace {

using DenseTest = DeviceTest;

TEST_F(DenseTest, MultipliesBySegments) {
  std::vector<Shape> sizes = listShapes(3);
  sizes.insert(sizes.end(), {{70, 65, 17}, {150, 3, 130}, {1500, 5, 3}});
  constexpr int64_t kGroups = 5;
  for (const Shape &size : sizes)
    for (bool isSorted : {false, true}) {
      int64_t m = size[0], k = size[1], n = size[2];
      // One group has most rows, and one has none.
      Shape groups(m);
      for (int64_t &group : groups)
        group = random() % 3 ? 3 : int64_t(random() % 3) * 2;
      if (isSorted)
        std::sort(groups.begin(), groups.end());
      Dense x = randomDense({m, k}), g = randomDense({m, n});
      Dense matrices = randomDense({kGroups, k, n});
      Dense y({m, n}), back({m, k}), sums({kGroups, k, n});
      for (int64_t row = 0; row < m; ++row)
        for (int64_t i = 0; i < k * n; ++i) {
          int64_t at = groups[row] * k * n + i;
          y[row * n + i % n] += x[row * k + i / n] * matrices[at];
          back[row * k + i / n] += g[row * n + i % n] * matrices[at];
          sums[at] += x[row * k + i / n] * g[row * n + i % n];
        }
      auto [order, offsets] =
          kernels::group(*device, {uploadIndices(groups), kGroups});
      for (SgradElement element : kFloats) {
        Buffer left = upload(x, element), right = upload(g, element);
        Buffer weights = upload(matrices, element);
        EXPECT_TRUE(isClose(
            kernels::segmentGemm(*device, {left, weights, order, offsets}), y));
        EXPECT_TRUE(
            isClose(kernels::segmentGemm(
                        *device, {right, weights, order, offsets, true}),
                    back));
        EXPECT_TRUE(isClose(
            kernels::segmentOuter(*device, {left, right, order, offsets}),
            sums));
      }
    }
}

TEST_F(DenseTest, MultipliesMatrices) {
  std::vector<Shape> sizes = listShapes(4);
  sizes.insert(sizes.end(), {{1, 5, 7, 3},
                             {3, 4, 1, 6},
                             {1, 700, 7, 16},
                             {1, 16, 7, 2100},
                             {1, 70, 90, 33},
                             {2, 33, 20, 5},
                             {1, 9, 1, 40},
                             {1, 1, 300, 70},
                             {1, 600, 1, 9},
                             {1, 50, 530, 300}});
  for (const Shape &size : sizes) {
    int64_t batches = size[0], m = size[1], n = size[2], k = size[3];
    for (int flags = 0; flags < 4; ++flags) {
      bool flipLhs = flags & 1, flipRhs = flags & 2;
      Dense lhs = randomDense({batches, flipLhs ? k : m, flipLhs ? m : k});
      Dense rhs = randomDense({batches, flipRhs ? n : k, flipRhs ? k : n});
      Dense expected({batches, m, n});
      for (int64_t i = 0; i < expected.size(); ++i) {
        int64_t batch = i / (m * n), row = i / n % m, column = i % n;
        for (int64_t j = 0; j < k; ++j)
          expected[i] +=
              lhs[batch * m * k + (flipLhs ? j * m + row : row * k + j)] *
              rhs[batch * k * n + (flipRhs ? column * k + j : j * n + column)];
      }
      for (SgradElement element : kFloats)
        EXPECT_TRUE(isClose(
            kernels::gemm(*device, {upload(lhs, element), upload(rhs, element),
                                    flipLhs, flipRhs}),
            expected));
    }
  }
}

TEST_F(DenseTest, ScattersAlongAnyAxis) {
  constexpr int64_t kSize = 9;
  std::vector<Shape> shapes = listShapes(3);
  shapes.insert(shapes.end(), {{40, 1, 1}, {5, 30, 17}});
  for (const Shape &shape : shapes) {
    for (int axis = 0; axis < 3; ++axis) {
      Shape indices(shape[axis]), resultShape = shape;
      for (int64_t &index : indices)
        index = int64_t(random() % kSize) - 1;
      resultShape[axis] = kSize;
      int64_t inner = getNumElements({shape.begin() + axis + 1, shape.end()});
      Dense updates = randomDense(shape), sums(resultShape), last = sums;
      Dense maxima(resultShape, std::vector<double>(sums.size(), -kInfinity));
      for (int64_t i = 0; i < updates.size(); ++i) {
        int64_t index = indices[i / inner % shape[axis]];
        if (index < 0)
          continue;
        int64_t to =
            (i / inner / shape[axis] * kSize + index) * inner + i % inner;
        sums[to] += updates[i];
        last[to] = updates[i];
        maxima[to] = std::max(maxima[to], updates[i]);
      }
      for (SgradElement element : kFloats) {
        Buffer at = uploadIndices(indices, axis ? SGRAD_I64 : SGRAD_I32);
        Buffer in = upload(updates, element);
        EXPECT_TRUE(
            isClose(kernels::scatter(*device, {at, in, kSize, axis}), sums));
        EXPECT_TRUE(isClose(kernels::scatter(*device, {at, in, kSize, axis,
                                                       ScatterArgs::Kind::Max}),
                            maxima));
        if (axis == 0) {
          EXPECT_TRUE(isClose(kernels::put(*device, {at, in, kSize}), last));
        }
      }
    }
  }
}

TEST_F(DenseTest, ScattersIntoNoSlices) {
  for (int64_t count : {0, 3}) {
    Buffer skipped = uploadIndices(Shape(count, -1));
    for (int64_t width : {0, 1, 3}) {
      Buffer updates = upload(randomDense({count, width}), SGRAD_F32);
      EXPECT_TRUE(isClose(kernels::scatter(*device, {skipped, updates, 0}),
                          Dense({0, width})));
      EXPECT_TRUE(isClose(kernels::put(*device, {skipped, updates, 0}),
                          Dense({0, width})));
    }
    EXPECT_EQ(download(kernels::group(*device, {skipped, 0}).offsets).data,
              std::vector<double>{0});
  }
}

TEST_F(DenseTest, OverwritesTheLastSlices) {
  for (const Shape &shape : listShapes(3)) {
    int64_t count = shape[1], inner = shape[2];
    Dense base = randomDense({shape[0], 3, inner}), expected = base;
    Dense slices = randomDense(shape);
    Shape indices;
    for (int64_t i = 0; i < count; ++i)
      indices.push_back(2 - i);
    for (int64_t i = 0; i < slices.size(); ++i)
      expected[(i / inner / count * 3 + indices[i / inner % count]) * inner +
               i % inner] = slices[i];
    EXPECT_TRUE(
        isClose(kernels::overwrite(
                    *device, {upload(base, SGRAD_F32), uploadIndices(indices),
                              upload(slices, SGRAD_F32), /*axis=*/1}),
                expected));
  }
}

TEST_F(DenseTest, SumsPrefixes) {
  for (const Shape &shape : listShapes(3)) {
    Dense x = randomDense(shape), forward = x, backward = x;
    for (int64_t i = 0, last = x.size() - 1; i <= last; ++i) {
      if (i / shape[2] % shape[1] == 0)
        continue;
      forward[i] += forward[i - shape[2]];
      backward[last - i] += backward[last - i + shape[2]];
    }
    for (bool reverse : {false, true})
      EXPECT_TRUE(
          isClose(kernels::prefixSum(*device, {upload(x, SGRAD_F32), reverse}),
                  reverse ? backward : forward));
  }
}

TEST_F(DenseTest, ScattersIntegersAndNaN) {
  Buffer at = uploadIndices({1, 1, 1});
  EXPECT_EQ(downloadIndices(kernels::scatter(
                *device, {at, uploadIndices({1LL << 60, 1, 2}), 2})),
            (Shape{0, (1LL << 60) + 3}));
  EXPECT_TRUE(isClose(
      kernels::scatter(*device, {at, upload({{3}, {1, kNaN, 2}}, SGRAD_F32), 2,
                                 0, ScatterArgs::Kind::Max}),
      {{2}, {-kInfinity, kNaN}}));
}

TEST_F(DenseTest, GroupsPositionsInAStableOrder) {
  auto list = [&](const Buffer &buffer) {
    std::vector<double> data = download(buffer).data;
    return Shape(data.begin(), data.end());
  };
  for (SgradElement element : {SGRAD_I32, SGRAD_I64}) {
    auto [order, offsets] = kernels::group(
        *device, {uploadIndices({3, -1, 0, 3, 1, 0}, element), 5});
    EXPECT_EQ(list(order), (Shape{2, 5, 4, 0, 3, 1}));
    EXPECT_EQ(list(offsets), (Shape{0, 2, 3, 3, 5, 5}));
  }
  GroupResults sorted =
      kernels::group(*device, {uploadIndices({1, 1, 2}), 3, /*sorted=*/true});
  EXPECT_EQ(list(sorted.offsets), (Shape{0, 0, 2, 3}));
  GroupResults empty = kernels::group(*device, {uploadIndices({}), 2});
  EXPECT_EQ(list(empty.offsets), (Shape{0, 0, 0}));
}

TEST_F(DenseTest, LongSumsDoNotDrift) {
  constexpr int64_t kCount = 1 << 16;
  Dense updates({kCount}, std::vector<double>(kCount, 0.1f));
  EXPECT_TRUE(
      isClose(kernels::scatter(*device, {uploadIndices(Shape(kCount, 0)),
                                         upload(updates, SGRAD_F32), 1}),
              {{1}, {kCount * updates[0]}}));
}

TEST_F(DenseTest, FindsTheFirstElementOutsideARange) {
  Dense data({3000});
  data[5] = -100;
  data[1500] = data[2900] = 7;
  for (SgradElement element : {SGRAD_I32, SGRAD_I64, SGRAD_F32, SGRAD_F64}) {
    Buffer buffer = upload(data, element);
    EXPECT_EQ(runKernel(*device, FindOutsideArgs{buffer, 0, 7, -100}), -1);
    EXPECT_EQ(runKernel(*device, FindOutsideArgs{buffer, 0, 6, -100}), 1500);
    EXPECT_EQ(runKernel(*device, FindOutsideArgs{buffer, 0, 6, kNaN}), 5);
  }
  EXPECT_EQ(
      runKernel(*device, FindOutsideArgs{upload({{2}, {0, kNaN}}, SGRAD_F32),
                                         -kInfinity, kInfinity, kNaN}),
      1);
  EXPECT_EQ(runKernel(*device,
                      FindOutsideArgs{upload(Dense({0}), SGRAD_F32), 0, 1, 0}),
            -1);
}

TEST_F(DenseTest, DrawsPhiloxStreams) {
  // The all-zero known-answer vector of Salmon et al.'s Random123.
  EXPECT_EQ(philox::generate(0, 0).words[0], 0x6627e8d5u);
  constexpr int64_t kSeed = -0x123456789ab;
  auto word = [](int64_t i) {
    return philox::generate(kSeed, i / 4).words[i % 4];
  };
  for (int64_t count : {0, 3, 2501}) {
    std::vector<double> singles, doubles, kept;
    for (int64_t i = 0; i < count; ++i) {
      singles.push_back(philox::toUniform(word(i)));
      doubles.push_back(philox::toUniform(word(2 * i), word(2 * i + 1)));
      kept.push_back(singles.back() >= 0.25);
    }
    EXPECT_EQ(
        download(kernels::uniform(*device, {kSeed, {count}, SGRAD_F32})).data,
        singles);
    EXPECT_EQ(
        download(kernels::uniform(*device, {kSeed, {count}, SGRAD_F64})).data,
        doubles);
    EXPECT_EQ(download(kernels::keepMask(*device, {kSeed, 0.25, {count}})).data,
              kept);
  }
}

} // namespace
} // namespace sgrad::runtime::test
