//===- SteadyStateTest.cpp - A repeated step never waits for the GPU ------===//

#include "DeviceTest.h"
#include "Harness.h"
#include "SparseGrad/Runtime/Kernels/Attention.h"
#include "SparseGrad/Runtime/Kernels/DenseConv.h"
#include "SparseGrad/Runtime/Kernels/Indexing.h"
#include "SparseGrad/Runtime/Kernels/Product.h"
#include "SparseGrad/Runtime/Kernels/Random.h"
#include "SparseGrad/Runtime/Kernels/SparseConv.h"

namespace sgrad::runtime::test {
namespace {

using SteadyStateTest = DeviceTest;

TEST_F(SteadyStateTest, NeverWaitsAndRepeatsItsBits) {
  Shape grid = {1, 8, 8, 8};
  PatternRef sites = makePattern(randomEntries(grid, 150), grid);
  int64_t n = sites->getNumEntries();
  PatternRef graph = makePattern(randomEntriesWithHubs({n, n}, 500), {n, n});
  Buffer values =
      kernels::uniform(*device, {1, {graph->getNumEntries()}, SGRAD_F32});
  Buffer kernel = kernels::uniform(*device, {2, {3, 3, 3, 8, 8}, SGRAD_F32});
  SiteWindow window{{3, 3, 3}, {2, 2, 2}, {1, 1, 1}, {1, 1, 1}};
  auto step = [&]() -> std::vector<Buffer> {
    Buffer x = kernels::uniform(*device, {3, {n, 8}, SGRAD_F32});
    Buffer y = kernels::spmm(*device, {*graph, values, x});
    AttentionResults attended = kernels::attention(
        *device, {*graph, x, x, y, /*seed=*/0, /*dropout=*/0});
    Ref<const Rulebook> rulebook = findRulebook(*device, *sites, window);
    Buffer coarse =
        kernels::sparseConv(*device, {*rulebook, x, kernel, 1, false, false});
    Buffer image = x.reshape({1, 2, n, 4}),
           filter = kernel.reshape({96, 2, 3, 3});
    return {kernels::spmmBackward(*device, {*graph, values, x, y, 1})
                .valuesGradient,
            kernels::attentionBackward(*device, {*graph, x, x, y, /*seed=*/0,
                                                 /*dropout=*/0, attended.result,
                                                 attended.logSumExp, x})
                .keyGradient,
            kernels::gemm(*device, {x, y, true, false}),
            kernels::sparseConv(*device,
                                {*rulebook, coarse, kernel, 1, true, true}),
            kernels::sparseConvKernelGrad(*device,
                                          {*rulebook, x, coarse, 1, false}),
            kernels::conv(*device, {image,
                                    filter,
                                    {1, 96, n - 2, 2},
                                    /*depthwise=*/false,
                                    {1, 1},
                                    {0, 0},
                                    {1, 1}}),
            kernels::scatter(*device,
                             {device->getCoordinates(*graph, 1), values, n}),
            upload(Dense({}, {0.5}), SGRAD_F32)};
  };

  // The harness runs threads in another order the second time.
  std::vector<Buffer> first = step();
  int64_t waits = simtCountWaits();
  std::vector<Buffer> second = step();
  EXPECT_EQ(simtCountWaits(), waits);
  for (size_t i = 0; i < first.size(); ++i)
    EXPECT_EQ(download(first[i]).data, download(second[i]).data) << i;
}

} // namespace
} // namespace sgrad::runtime::test
