//===- ThreadsTest.cpp - Equal bits from any number of threads ------------===//

#include "DeviceTest.h"
#include "SparseGrad/Runtime/Kernels/Attention.h"
#include "SparseGrad/Runtime/Kernels/DenseConv.h"
#include "SparseGrad/Runtime/Kernels/Indexing.h"
#include "SparseGrad/Runtime/Kernels/Pattern.h"
#include "SparseGrad/Runtime/Kernels/Product.h"
#include "SparseGrad/Runtime/Kernels/Random.h"
#include "SparseGrad/Runtime/Kernels/SparseConv.h"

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
    Buffer values =
        kernels::uniform(on, {1, {matrix.getNumEntries()}, SGRAD_F32});
    Selection transpose = kernels::permute(on, {matrix, {1, 0}});
    Selection few = kernels::filter(
        on, {matrix, kernels::keepMask(on, {2, 0.8, values.getShape()})});
    Buffer fewValues = on.align(values, matrix, *few.pattern);
    PatternRef square = kernels::multiply(on, {*few.pattern, *few.pattern});
    SpmmBackwardResults gradients =
        kernels::spmmBackward(on, {matrix, values, x, y, 2});
    Buffer columns = on.getCoordinates(matrix, 1);
    Buffer updates =
        kernels::uniform(on, {3, {values.getSize(0), 28}, SGRAD_F32});
    Results results{
        {"coalesce", on.fromCoordinates(edges, {kNodes, kNodes}).positions},
        {"permute", transpose.sources},
        {"unite", on.getCoordinates(
                      *kernels::unite(on, {matrix, *transpose.pattern}), 1)},
        {"spmm", kernels::spmm(on, {matrix, values, x, y})},
        {"transposed spmm",
         kernels::spmm(on, {matrix, values, x, {}, /*transposed=*/true})},
        {"values' gradient", gradients.valuesGradient},
        {"x's gradient", gradients.xGradient},
        {"sddmm", kernels::sddmm(on, {matrix, x, y, 1})},
        {"best", kernels::spmmArgBest(on, {matrix, x, values, true})},
        {"spgemm", kernels::spgemm(on, {*few.pattern, fewValues, *few.pattern,
                                        fewValues, *square, /*rank=*/2})},
        {"gemm", kernels::gemm(on, {x, y, true, false})},
        {"scatter", kernels::scatter(on, {columns, updates, kNodes})}};

    Buffer rows = on.getCoordinates(*few.pattern, 1);

    PatternRef common = kernels::intersect(on, {matrix, *transpose.pattern});
    PatternRef masked =
        kernels::fromMask(on, {kernels::keepMask(on, {8, 0.9, {500, 500}})});
    results.insert(
        {{"intersect", on.getCoordinates(*common, 1)},
         {"from a mask", on.getCoordinates(*masked, 1)},
         {"filter", few.sources},
         {"align", fewValues},
         {"select rows", kernels::selectRows(on, {*few.pattern, rows}).sources},
         {"multiply", on.getCoordinates(*square, 1)},
         {"maxima", kernels::scatter(on, {columns, updates, kNodes, 0,
                                          ScatterArgs::Kind::Max})},
         {"last", kernels::put(on, {columns, updates, kNodes})}});

    // Wide rows go band by band, and their two gradients share one walk.
    Buffer wide = kernels::uniform(on, {9, {kNodes, 70}, SGRAD_F64});
    Buffer weights = kernels::uniform(on, {10, values.getShape(), SGRAD_F64});
    SpmmBackwardResults fused =
        kernels::spmmBackward(on, {matrix, weights, wide, wide, 1});
    results.insert({{"wide spmm", kernels::spmm(on, {matrix, weights, wide})},
                    {"wide sddmm", kernels::sddmm(on, {matrix, wide, wide, 1})},
                    {"fused values' gradient", fused.valuesGradient},
                    {"fused x's gradient", fused.xGradient}});

    for (bool additive : {false, true}) {
      std::string name = additive ? " of additive attention" : " of attention";
      AttentionSettings options{additive, 0.5, 0.2, 0.25, 6};
      Buffer value = x.reshape({kNodes, 3, 7}),
             other = y.reshape({kNodes, 3, 7});
      Buffer query = additive ? x.reshape({kNodes, 3}) : value;
      Buffer key = additive ? y.reshape({kNodes, 3}) : other;
      AttentionResults attended = kernels::attention(
          on, {matrix, query, key, value, options.seed, options.dropout,
               options.additive, options.scale, options.negativeSlope});
      AttentionBackwardResults back = kernels::attentionBackward(
          on, {matrix, query, key, value, options.seed, options.dropout,
               attended.result, attended.logSumExp, other, options.additive,
               options.scale, options.negativeSlope});
      results.insert({{"result" + name, attended.result},
                      {"query's gradient" + name, back.queryGradient},
                      {"key's gradient" + name, back.keyGradient},
                      {"value's gradient" + name, back.valueGradient}});
    }

    for (bool submanifold : {true, false}) {
      int64_t stride = submanifold ? 1 : 2;
      Ref<const Rulebook> rulebook = findRulebook(on, *patterns.sites,
                                                  {{3, 3, 3},
                                                   {stride, stride, stride},
                                                   {1, 1, 1},
                                                   {1, 1, 1},
                                                   submanifold});
      results["pairs of " + std::to_string(stride)] =
          kernels::pairs(on, {*rulebook});
      Buffer in = kernels::uniform(
          on, {4, {patterns.sites->getNumEntries(), 8}, SGRAD_F32});
      for (int64_t groups : {1, 8}) {
        std::string name = " of " + formatShape({stride, groups});
        Buffer kernel =
            kernels::uniform(on, {5, {3, 3, 3, 8 / groups, 8}, SGRAD_F32});
        Buffer out = kernels::sparseConv(
            on, {*rulebook, in, kernel, groups, false, false});
        results["convolution" + name] = out;
        results["data gradient" + name] = kernels::sparseConv(
            on, {*rulebook, out, kernel, groups, true, true});
        results["kernel gradient" + name] = kernels::sparseConvKernelGrad(
            on, {*rulebook, in, out, groups, false});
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

TEST_F(ThreadsTest, HundredsMayMultiplyAndConvolve) {
  Buffer matrices = kernels::uniform(*device, {1, {400, 120, 120}, SGRAD_F32});
  Buffer images = kernels::uniform(*device, {2, {8, 8, 30, 30}, SGRAD_F32});
  Buffer weight = kernels::uniform(*device, {3, {8, 8, 3, 3}, SGRAD_F32});
  auto runOn = [&](int threads) -> Results {
    Ref<Device> on = openTestDevice({DeviceKind::CPU, threads});
    Shape ones{1, 1};
    return {{"gemm", kernels::gemm(*on, {matrices, matrices})},
            {"conv", kernels::conv(*on, {images, weight, images.getShape(),
                                         false, ones, ones, ones})},
            {"weight's gradient",
             kernels::convWeightGrad(*on, {images, images, weight.getShape(),
                                           false, ones, ones, ones})}};
  };
  expectSameBits(runOn(400), runOn(1));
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
