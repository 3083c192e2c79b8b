//===- ThreadsTest.cpp - Equal bits from any number of threads ------------===//

#include "DeviceTest.h"

#include <thread>

namespace sgrad::runtime::test {
namespace {

/// The inputs are large enough for every kernel to be shared out.
class ThreadsTest : public DeviceTest {
protected:
  using Results = std::map<std::string, Buffer>;

  struct Patterns {
    PatternRef matrix, sites;
  };

  Buffer draw(const Shape &shape) {
    return upload(randomDense(shape), SGRAD_F32);
  }

  /// Unsorted, with duplicates, and crowded towards the origin.
  Buffer drawCoordinates(const Shape &shape, int64_t count) {
    Dense coordinates = randomDense({int64_t(shape.size()), count});
    for (int64_t i = 0; i < coordinates.size(); ++i)
      coordinates[i] *= coordinates[i] * double(shape[i / count] - 1);
    return upload(coordinates, SGRAD_I64);
  }

  Patterns makePatterns(Device &on) const {
    return {on.fromCoordinates(edges, {kNodes, kNodes}).pattern,
            on.fromCoordinates(voxels, grid).pattern};
  }

  Results runKernels(Device &on, const Patterns &patterns) const {
    const Pattern &matrix = *patterns.matrix;
    Buffer values = on.uniform(1, SGRAD_F32, {matrix.getNumEntries()});
    Selection transpose = on.permute(matrix, {1, 0});
    Selection few = on.filter(matrix, on.keepMask(2, 0.8, values.getShape()));
    Buffer fewValues = on.align(values, matrix, *few.pattern);
    PatternRef square = on.multiply(*few.pattern, *few.pattern);
    SpmmGradients gradients = on.spmmBackward(matrix, values, x, y, 2);
    Buffer columns = on.getCoordinates(matrix, 1);
    Buffer updates = on.uniform(3, SGRAD_F32, {values.getSize(0), 28});
    Results results{
        {"coalesce", on.fromCoordinates(edges, {kNodes, kNodes}).positions},
        {"permute", transpose.sources},
        {"unite", on.getCoordinates(*on.unite(matrix, *transpose.pattern), 1)},
        {"spmm", on.spmm(matrix, values, x, y, {})},
        {"transposed spmm", on.spmm(matrix, values, x, {}, {true})},
        {"values' gradient", gradients.values},
        {"x's gradient", gradients.x},
        {"sddmm", on.sddmm(matrix, x, y, 1)},
        {"best", on.spmmArgBest(matrix, values, x, true)},
        {"spgemm",
         on.spgemm(*few.pattern, fewValues, *few.pattern, fewValues, *square)},
        {"gemm", on.gemm(x, y, true, false)},
        {"scatter", on.scatter(columns, updates, 0, kNodes, Combiner::Sum)}};

    Buffer rows = on.getCoordinates(*few.pattern, 1);

    PatternRef common = on.intersect(matrix, *transpose.pattern);
    PatternRef masked = on.fromMask(on.keepMask(8, 0.9, {500, 500}));
    results.insert(
        {{"intersect", on.getCoordinates(*common, 1)},
         {"from a mask", on.getCoordinates(*masked, 1)},
         {"filter", few.sources},
         {"align", fewValues},
         {"select rows", on.selectRows(*few.pattern, rows).sources},
         {"multiply", on.getCoordinates(*square, 1)},
         {"maxima", on.scatter(columns, updates, 0, kNodes, Combiner::Max)},
         {"last", on.scatter(columns, updates, 0, kNodes, Combiner::Last)}});

    // Wide rows go band by band, and their two gradients share one walk.
    Buffer wide = on.uniform(9, SGRAD_F64, {kNodes, 70});
    Buffer weights = on.uniform(10, SGRAD_F64, values.getShape());
    SpmmGradients fused = on.spmmBackward(matrix, weights, wide, wide, 1);
    results.insert({{"wide spmm", on.spmm(matrix, weights, wide, {}, {})},
                    {"wide sddmm", on.sddmm(matrix, wide, wide, 1)},
                    {"fused values' gradient", fused.values},
                    {"fused x's gradient", fused.x}});

    for (bool additive : {false, true}) {
      std::string name = additive ? " of additive attention" : " of attention";
      AttentionOptions options{additive, 0.5, 0.2, 0.25, 6};
      Buffer value = x.reshape({kNodes, 3, 7}),
             other = y.reshape({kNodes, 3, 7});
      Buffer query = additive ? x.reshape({kNodes, 3}) : value;
      Buffer key = additive ? y.reshape({kNodes, 3}) : other;
      Attended attended = on.attention(matrix, query, key, value, options);
      AttentionGradients back = on.attentionBackward(matrix, query, key, value,
                                                     attended, other, options);
      results.insert({{"result" + name, attended.result},
                      {"query's gradient" + name, back.query},
                      {"key's gradient" + name, back.key},
                      {"value's gradient" + name, back.value}});
    }

    for (bool submanifold : {true, false}) {
      int64_t stride = submanifold ? 1 : 2;
      Ref<const Rulebook> rulebook =
          on.getRulebook(*patterns.sites, {{3, 3, 3},
                                           {stride, stride, stride},
                                           {1, 1, 1},
                                           {1, 1, 1},
                                           submanifold});
      results["pairs of " + std::to_string(stride)] = on.getPairs(*rulebook);
      Buffer in =
          on.uniform(4, SGRAD_F32, {patterns.sites->getNumEntries(), 8});
      for (int64_t groups : {1, 8}) {
        std::string name = " of " + formatShape({stride, groups});
        Buffer kernel = on.uniform(5, SGRAD_F32, {3, 3, 3, 8 / groups, 8});
        Buffer out = on.sparseConv(*rulebook, in, kernel, groups, false, false);
        results["convolution" + name] = out;
        results["data gradient" + name] =
            on.sparseConv(*rulebook, out, kernel, groups, true, true);
        results["kernel gradient" + name] =
            on.sparseConvKernelGrad(*rulebook, in, out, groups, false);
      }
    }
    return results;
  }

  static void expectSameBits(const Results &actual, const Results &expected) {
    auto getBytes = [](const Buffer &buffer) {
      return std::string_view(buffer.getData<char>(), buffer.getBytes());
    };
    for (const auto &[name, buffer] : expected)
      EXPECT_TRUE(getBytes(actual.at(name)) == getBytes(buffer)) << name;
  }

  static constexpr int64_t kNodes = 3000;
  const Shape grid{2, 30, 40, 40};
  Buffer edges = drawCoordinates({kNodes, kNodes}, 90000);
  Buffer voxels = drawCoordinates(grid, 9000);
  Buffer x = draw({kNodes, 21}), y = draw({kNodes, 21});
};

TEST_F(ThreadsTest, AnyNumberGivesTheSameBits) {
  auto runOn = [&](int threads) {
    Ref<Device> on = openTestDevice({DeviceKind::CPU, threads});
    return runKernels(*on, makePatterns(*on));
  };
  Results expected = runOn(1);
  expectSameBits(runOn(2), expected);
  expectSameBits(runOn(7), expected);
}

TEST_F(ThreadsTest, CallersMayShareAPattern) {
  device = openTestDevice({DeviceKind::CPU, 2});
  Results expected = runKernels(*device, makePatterns(*device));
  Patterns shared = makePatterns(*device);
  std::vector<std::thread> callers(3);
  for (std::thread &caller : callers)
    caller = std::thread(
        [&] { expectSameBits(runKernels(*device, shared), expected); });
  for (std::thread &caller : callers)
    caller.join();
}

TEST_F(ThreadsTest, LaunchRunsEachTaskOnce) {
  device = openTestDevice({DeviceKind::CPU, 7});
  std::vector<int> visits(1001);
  auto slot = reinterpret_cast<int64_t>(visits.data());
  auto visit = [](const int64_t *slots, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      ++(*reinterpret_cast<int *const *>(slots))[i];
  };
  device->launch({visit, nullptr, "visit"}, 1001, 1 << 24, &slot, 1);
  EXPECT_EQ(visits, std::vector<int>(1001, 1));
}

} // namespace
} // namespace sgrad::runtime::test
