//===- HarnessTest.cu - The harness catches what a GPU would not forgive --===//

#include "CUDA/Device/Launch.cuh"
#include "Harness.h"

#include <gtest/gtest.h>

#include <numeric>

using namespace sgrad::runtime;
using namespace sgrad::runtime::cuda;

namespace {

class Harness : public testing::Test {
protected:
  /// Runs one block, and gives what it wrote.
  template <typename Shared = NoSharedMemory, typename Argument>
  std::vector<int> run(void (*kernel)(int *, Argument), Argument argument) {
    launch<Shared>(*stream, 1, kernel, out.get(), argument);
    std::vector<int> result(kBlockSize);
    stream->copyToHost(result.data(), out.get(), out.getBytes());
    return result;
  }

  Ref<Stream> stream = makeRef<Stream>(DeviceOptions{});
  Array<int> out = stream->allocate<int>({kBlockSize});
};

using HarnessDeathTest = Harness;
using Row = int[kBlockSize];

__global__ void reverse(int *out, bool withBarrier) {
  Row &shared = getShared<Row>();
  shared[threadIdx.x] = int(threadIdx.x);
  if (withBarrier)
    __syncthreads();
  out[threadIdx.x] = shared[kBlockSize - 1 - threadIdx.x];
}

TEST_F(Harness, AMissingBarrierReadsPoison) {
  std::vector<int> reversed(kBlockSize);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  EXPECT_EQ(run<Row>(reverse, true), reversed);
  std::vector<int> racy = run<Row>(reverse, false);
  EXPECT_EQ(std::count(racy.begin(), racy.end(), int(simt::kPoison)),
            kBlockSize / 2);
}

__global__ void leaveEarly(int *out, int staying) {
  out[threadIdx.x] = 0;
  if (int(threadIdx.x) >= staying)
    return;
  __syncthreads();
  out[threadIdx.x] = 1;
}

TEST_F(Harness, ABarrierCountsLiveThreads) {
  std::vector<int> passed = run(leaveEarly, 40);
  EXPECT_EQ(std::accumulate(passed.begin(), passed.end(), 0), 40);
}

/// The two halves of a warp shuffle different numbers of times.
__global__ void rotateHalves(int *out, int lowerSteps) {
  bool upper = threadIdx.x & 16;
  int value = int(threadIdx.x);
  for (int step = 0; step < (upper ? 1 : lowerSteps); ++step)
    value = __shfl_sync(upper ? 0xFFFF0000 : 0xFFFF, value,
                        int(threadIdx.x) + 1, 16);
  out[threadIdx.x] = __shfl_xor_sync(kWholeWarp, value, 16);
}

TEST_F(Harness, ShufflesMeetByWarpAndMask) {
  std::vector<int> result = run(rotateHalves, 3);
  for (int i = 0; i < kBlockSize; ++i) {
    int other = i ^ 16, steps = other & 16 ? 1 : 3;
    EXPECT_EQ(result[i], (other & -16) + (other + steps) % 16) << i;
  }
}

struct Shuffle {
  unsigned callers, mask;
  int source;
};

__global__ void shuffleOnce(int *out, Shuffle shuffle) {
  if (shuffle.callers >> threadIdx.x % kWarpSize & 1)
    out[threadIdx.x] = __shfl_sync(shuffle.mask, 1, shuffle.source);
}

TEST_F(HarnessDeathTest, BadShuffleMasks) {
  EXPECT_DEATH(run(shuffleOnce, Shuffle{0xFFFF, kWholeWarp, 0}),
               "names a lane that never joins");
  EXPECT_DEATH(run(shuffleOnce, Shuffle{kWholeWarp, 0xFFFF, 0}),
               "leaves out the calling lane");
  EXPECT_DEATH(run(shuffleOnce, Shuffle{0xFFFF, 0xFFFF, 20}),
               "reads a lane that its mask leaves out");
}

__global__ void writeShifted(int *out, int shift) {
  out[int(threadIdx.x) + shift] = 1;
}

__global__ void readShifted(int *out, int shift) {
  out[threadIdx.x] = out[int(threadIdx.x) + shift];
}

TEST_F(HarnessDeathTest, OutOfBoundsAccesses) {
  EXPECT_DEATH(run(writeShifted, 1), "out-of-bounds access");
  EXPECT_DEATH(run(readShifted, 1), "out-of-bounds access");
  EXPECT_DEATH((run(writeShifted, -1), out = {}, stream->synchronize()),
               "out-of-bounds write before an allocation");
  EXPECT_DEATH(run<int[kBlockSize - 1]>(reverse, true),
               "out-of-bounds write to shared memory");
}

TEST_F(HarnessDeathTest, UseAfterFree) {
  int *freed = stream->allocate<int>({kBlockSize}).get();
  EXPECT_DEATH(
      (launch(*stream, 1, writeShifted, freed, 0), stream->synchronize()),
      "out-of-bounds access");
}

__global__ void loadVector(int *out, int offset) {
  out[threadIdx.x] = Vector<int, 4>::load(out + offset).at[1];
}

TEST_F(HarnessDeathTest, MisalignedVector) {
  run(loadVector, 4);
  EXPECT_DEATH(run(loadVector, 1), "misaligned access");
}

TEST_F(HarnessDeathTest, HostReadsDeviceMemory) {
  run(writeShifted, 0);
  const volatile int *data = out.get();
  EXPECT_DEATH(std::exit(*data), "host code touched device memory");
}

TEST_F(Harness, FreshMemoryIsPoisoned) {
  EXPECT_EQ(stream->read(out.get() + 5), int(simt::kPoison));
}

TEST_F(Harness, RefusesWhatADeviceCannotLaunch) {
  EXPECT_THROW(run<char[simt::kMaxSharedBytes + 1]>(reverse, true), Error);
  Stream::Turn turn(*stream);
  for (cudaLaunchConfig_t config : {cudaLaunchConfig_t{0, 32, 0, turn.get()},
                                    cudaLaunchConfig_t{1, 1025, 0, turn.get()}})
    EXPECT_EQ(cudaLaunchKernelEx(&config, writeShifted, out.get(), 0),
              cudaErrorInvalidConfiguration);
}

TEST_F(Harness, StreamsDoNotWaitForEachOther) {
  run(writeShifted, 0);
  cudaStream_t writer = nullptr, reader = nullptr;
  cudaStreamCreateWithFlags(&writer, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&reader, cudaStreamNonBlocking);
  cudaMemsetAsync(out.get(), 0, sizeof(int), writer);
  int seen = -1;
  cudaMemcpyAsync(&seen, out.get(), sizeof(int), cudaMemcpyDeviceToHost,
                  reader);
  EXPECT_EQ(seen, -1);
  cudaStreamSynchronize(reader);
  EXPECT_EQ(seen, 1);
  cudaStreamSynchronize(writer);
}

} // namespace
