//===- GraphTest.cpp - Kernels in a CUDA graph ----------------------------===//

#include "DeviceTest.h"
#include "SparseGrad/Runtime/Kernels/Attention.h"
#include "SparseGrad/Runtime/Kernels/Indexing.h"
#include "SparseGrad/Runtime/Kernels/Product.h"
#include "SparseGrad/Runtime/Kernels/Random.h"
#include "SparseGrad/Runtime/Seeds.h"

#include <cuda_runtime.h>

namespace sgrad::runtime::test {
namespace {

class GraphTest : public DeviceTest {
protected:
  void SetUp() override {
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking),
              cudaSuccess);
    DeviceOptions options;
    options.stream = stream;
    guest = openTestDevice(options);
    pattern = makePattern(randomEntriesWithHubs({90, 90}, 700), {90, 90});
    values = upload(randomDense({pattern->getNumEntries()}), SGRAD_F32);
    x = upload(randomDense({90, 8}), SGRAD_F32);
  }

  cudaGraph_t capture(const std::function<void()> &work) {
    device->synchronize();
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal),
              cudaSuccess);
    work();
    EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    return graph;
  }

  Buffer step(Device &on) {
    Buffer y = kernels::spmm(on, {*pattern, values, x});
    Buffer weights = kernels::gemm(on, {x, y, /*transposeLhs=*/true});
    Buffer sums =
        kernels::scatter(on, {on.getCoordinates(*pattern, 1), values, 90});
    return kernels::gemm(
        on, {kernels::gemm(on, {y, weights}), sums.reshape({90, 1}), true});
  }

  cudaStream_t stream = nullptr;
  Ref<Device> guest;
  PatternRef pattern;
  Buffer values, x;
};

TEST_F(GraphTest, AReplayReadsTheNewContents) {
  Buffer earlier = step(*device), result;
  cudaGraph_t graph = capture([&] {
    result = step(*guest);
    // Letting go of older memory must not end the capture.
    earlier = {};
  });
  cudaGraphExec_t ready = nullptr;
  ASSERT_EQ(cudaGraphInstantiateWithFlags(
                &ready, graph, cudaGraphInstantiateFlagAutoFreeOnLaunch),
            cudaSuccess);
  for (int replay = 0; replay < 2; ++replay) {
    Dense fresh = randomDense({90, 8});
    guest->copy(x.getData(), upload(fresh, SGRAD_F32).getData(), x.getBytes());
    ASSERT_EQ(cudaGraphLaunch(ready, stream), cudaSuccess);
    ASSERT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
    EXPECT_EQ(download(result).data, download(step(*device)).data);
  }
  EXPECT_EQ(cudaGraphExecDestroy(ready), cudaSuccess);
  EXPECT_EQ(cudaGraphDestroy(graph), cudaSuccess);
}

TEST_F(GraphTest, AReplayDrawsWithTheSeedOnTheGpu) {
  auto draw = [&](Device &on, int64_t seed) -> std::vector<Buffer> {
    int64_t folded = foldSeedOrPlaceholder(seed, 3);
    return {kernels::uniform(on, {seed, {99}, SGRAD_F32}),
            kernels::keepMask(on, {folded, /*dropout=*/0.5, {99}}),
            kernels::attention(on, {*pattern, x, x, x, folded, /*dropout=*/0.5})
                .result};
  };
  draw(*device, 0);
  Buffer word = device->allocate(SGRAD_I64, {1});
  std::vector<Buffer> drawn;
  cudaGraph_t graph =
      capture([&] { drawn = draw(*guest, makeSeedPlaceholder(*guest, word)); });
  cudaGraphExec_t ready = nullptr;
  ASSERT_EQ(cudaGraphInstantiateWithFlags(
                &ready, graph, cudaGraphInstantiateFlagAutoFreeOnLaunch),
            cudaSuccess);
  EXPECT_EQ(cudaGraphDestroy(graph), cudaSuccess);
  for (int64_t seed : {5, -6}) {
    guest->copyFromHost(word.getData(), &seed, sizeof(seed));
    ASSERT_EQ(cudaGraphLaunch(ready, stream), cudaSuccess);
    ASSERT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
    std::vector<Buffer> expected = draw(*device, seed);
    for (size_t i = 0; i < drawn.size(); ++i)
      EXPECT_EQ(download(drawn[i]).data, download(expected[i]).data) << i;
  }
  EXPECT_EQ(cudaGraphExecDestroy(ready), cudaSuccess);
}

TEST_F(GraphTest, PlansAndWaitsAreRefused) {
  cudaGraph_t graph = capture([&] {
    EXPECT_EQ(getError([&] {
                step(*guest);
              }).find("cannot plan a pattern while a CUDA graph"),
              0U);
    EXPECT_EQ(getError([&] { guest->synchronize(); }).find("cannot wait"), 0U);
  });
  EXPECT_EQ(cudaGraphDestroy(graph), cudaSuccess);
  EXPECT_EQ(download(step(*guest)).data, download(step(*device)).data);
}

} // namespace
} // namespace sgrad::runtime::test
