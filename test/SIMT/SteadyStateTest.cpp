//===- SteadyStateTest.cpp - A repeated step never waits for the GPU ------===//

#include "DeviceTest.h"
#include "Harness.h"

namespace sgrad::runtime::test {
namespace {

using SteadyStateTest = DeviceTest;

TEST_F(SteadyStateTest, NeverWaitsAndRepeatsItsBits) {
  Shape grid = {1, 8, 8, 8};
  PatternRef sites = makePattern(randomEntries(grid, 150), grid);
  int64_t n = sites->getNumEntries();
  PatternRef graph = makePattern(randomEntriesWithHubs({n, n}, 500), {n, n});
  Buffer values = device->uniform(1, SGRAD_F32, {graph->getNumEntries()});
  Buffer kernel = device->uniform(2, SGRAD_F32, {3, 3, 3, 8, 8});
  Window window{{3, 3, 3}, {2, 2, 2}, {1, 1, 1}, {1, 1, 1}};
  auto step = [&]() -> std::vector<Buffer> {
    Buffer x = device->uniform(3, SGRAD_F32, {n, 8});
    Buffer y = device->spmm(*graph, values, x, {}, {});
    Attended attended = device->attention(*graph, x, x, y, {});
    Ref<const Rulebook> rulebook = device->getRulebook(*sites, window);
    Buffer coarse = device->sparseConv(*rulebook, x, kernel, 1, false, false);
    Buffer image = x.reshape({1, 2, n, 4}),
           filter = kernel.reshape({96, 2, 3, 3});
    return {device->spmmBackward(*graph, values, x, y, 1).values,
            device->attentionBackward(*graph, x, x, y, attended, x, {}).key,
            device->gemm(x, y, true, false),
            device->sparseConv(*rulebook, coarse, kernel, 1, true, true),
            device->sparseConvKernelGrad(*rulebook, x, coarse, 1, false),
            device->conv(image, filter, {{1, 1}, {0, 0}, {1, 1}}),
            device->scatter(device->getCoordinates(*graph, 1), values, 0, n,
                            Combiner::Sum),
            upload(Dense({}, {0.5}), SGRAD_F32)};
  };

  // The harness runs threads in another order the second time.
  std::vector<Buffer> first = step();
  int64_t waits = simt::getNumSynchronizations();
  std::vector<Buffer> second = step();
  EXPECT_EQ(simt::getNumSynchronizations(), waits);
  for (size_t i = 0; i < first.size(); ++i)
    EXPECT_EQ(download(first[i]).data, download(second[i]).data) << i;
}

} // namespace
} // namespace sgrad::runtime::test
