//===- StreamTest.cpp - The order of work across streams and threads ------===//

#include "DeviceTest.h"
#include "SparseGrad/Runtime/Kernels/Product.h"
#include "SparseGrad/Runtime/Kernels/Random.h"

#include <cuda_runtime.h>
#include <thread>

namespace sgrad::runtime::test {
namespace {

class StreamTest : public DeviceTest {
protected:
  void SetUp() override {
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking),
              cudaSuccess);
    DeviceOptions options;
    options.stream = stream;
    guest = openTestDevice(options);
  }
  void TearDown() override { closeGuest(); }

  void closeGuest() {
    guest = {};
    if (stream) {
      EXPECT_EQ(cudaStreamDestroy(std::exchange(stream, nullptr)), cudaSuccess);
    }
  }

  cudaStream_t stream = nullptr;
  /// Runs on the caller's `stream`.
  Ref<Device> guest;
};

TEST_F(StreamTest, ResultsAreReadyInTheCallersStream) {
  Buffer drawn = kernels::uniform(*guest, {1, {5000}, SGRAD_F64});
  Dense seen({5000});
  ASSERT_EQ(cudaMemcpyAsync(seen.data.data(), drawn.getData(), drawn.getBytes(),
                            cudaMemcpyDeviceToHost, stream),
            cudaSuccess);
  ASSERT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
  EXPECT_EQ(seen.data,
            download(kernels::uniform(*device, {1, {5000}, SGRAD_F64})).data);
}

TEST_F(StreamTest, DataPassesBetweenStreams) {
  PatternRef pattern =
      makePattern(randomEntriesWithHubs({90, 90}, 700), {90, 90});
  Buffer values =
      kernels::uniform(*device, {1, {pattern->getNumEntries()}, SGRAD_F32});
  auto propagate = [&](Device &even, Device &odd) {
    Buffer x = kernels::uniform(even, {2, {90, 8}, SGRAD_F32});
    for (int step = 0; step < 4; ++step)
      x = kernels::spmm(step % 2 ? even : odd, {*pattern, values, x});
    return download(x).data;
  };
  std::vector<double> mixed = propagate(*guest, *device);
  EXPECT_EQ(mixed, propagate(*device, *device));
}

TEST_F(StreamTest, DataOutlivesTheCallersStream) {
  Buffer drawn = kernels::uniform(*guest, {1, {100}, SGRAD_F32});
  closeGuest();
  EXPECT_EQ(download(drawn).data,
            download(kernels::uniform(*device, {1, {100}, SGRAD_F32})).data);
  drawn = {};
  EXPECT_NO_THROW(device->synchronize());
}

TEST_F(StreamTest, LentMemoryOutlivesTheCallersStream) {
  struct Lender : Allocator {
    Buffer allocate(int, int64_t bytes) const override {
      return source->allocate(SGRAD_I8, {bytes});
    }
    Ref<Device> source;
  };
  auto lender = makeRef<Lender>();
  lender->source = device;
  DeviceOptions options = guest->getOptions();
  options.allocator = lender;
  guest = openTestDevice(options);
  Buffer drawn = kernels::uniform(*guest, {1, {128}, SGRAD_F32});
  closeGuest();
  drawn = {};
  EXPECT_NO_THROW(device->synchronize());
}

TEST_F(StreamTest, RefusesThePerThreadStream) {
  DeviceOptions options;
  options.stream = cudaStreamPerThread;
  EXPECT_THROW(openTestDevice(options), Error);
}

TEST_F(StreamTest, TheSourceOfAnUploadMayChangeAtOnce) {
  for (int64_t size : {3, 256, 257, 5000}) {
    Dense source = randomDense({size}), expected = source;
    Buffer buffer = device->allocate(SGRAD_F64, {size});
    device->copyFromHost(buffer.getData(), source.data.data(),
                         buffer.getBytes());
    std::fill(source.data.begin(), source.data.end(), kNaN);
    EXPECT_EQ(download(buffer).data, expected.data) << size;
  }
}

TEST_F(StreamTest, ThreadsShareAPatternAndItsPlans) {
  PatternRef pattern =
      makePattern(randomEntriesWithHubs({80, 80}, 500), {80, 80});
  Buffer values =
      kernels::uniform(*device, {1, {pattern->getNumEntries()}, SGRAD_F32});
  Buffer x = kernels::uniform(*device, {2, {80, 12}, SGRAD_F32});
  auto compute = [&](Device &on) {
    return kernels::spmmBackward(on, {*pattern, values, x, x, 1}).xGradient;
  };
  std::vector<Buffer> results(4);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (size_t i = 0; i < results.size(); ++i)
    threads.emplace_back(
        [&, i] { results[i] = compute(i % 2 ? *guest : *device); });
  for (std::thread &thread : threads)
    thread.join();
  for (const Buffer &result : results)
    EXPECT_EQ(download(result).data, download(compute(*device)).data);
}

} // namespace
} // namespace sgrad::runtime::test
