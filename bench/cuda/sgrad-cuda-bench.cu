//===- sgrad-cuda-bench.cu - Times sparse products beside cuSPARSE --------===//
//
//   sgrad-cuda-bench FOLDER WIDTH...
//
// products.py writes the matrix and its transpose to FOLDER. This prints a line
// of JSON for each width and product, and fails if the two libraries disagree.
//
//===----------------------------------------------------------------------===//

#include "Cusparse.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>

using namespace sgrad::bench;
using namespace sgrad::runtime;

namespace {

constexpr int kBlocks = 1024, kThreads = 256;
constexpr float kTolerance = 1e-3F;

void check(cudaError_t status) {
  if (status != cudaSuccess)
    fail("CUDA failed: ", cudaGetErrorString(status));
}

/// As `make_operand` in products.py. Positive, so that sums do not cancel.
__global__ void fillKernel(float *out, int64_t count, int64_t salt) {
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < count;
       i += kBlocks * kThreads)
    out[i] = float(i * salt % 257 + 1) / 256;
}

/// Adds up `get_checksum` of products.py, and the number of differences.
__global__ void compareKernel(const float *ours, const float *theirs,
                              int64_t count, double *totals) {
  double checksum = 0, differences = 0;
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < count;
       i += kBlocks * kThreads) {
    checksum += double(ours[i]) * double(i % 13 + 1);
    differences += !(fabsf(ours[i] - theirs[i]) <= kTolerance * theirs[i]);
  }
  atomicAdd(totals, checksum);
  atomicAdd(totals + 1, differences);
}

struct Timing {
  std::string algorithm;
  float ms;
};

class Benchmark {
public:
  Benchmark(Device &device, const std::string &folder)
      : device(device),
        stream(static_cast<cudaStream_t>(device.getOptions().stream)),
        peer(device), matrix(readMatrix(folder + "/matrix.")),
        transposed(readMatrix(folder + "/transposed.")),
        pattern(device
                    .fromOffsets(matrix.offsets, matrix.columns,
                                 {matrix.getSize(), matrix.getSize()})
                    .pattern) {
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&stop));
  }

  void run(int64_t width) {
    Shape shape = {matrix.getSize(), width};
    Buffer x = makeOperand(shape, 31), cotangent = makeOperand(shape, 17);
    Buffer theirY = makeOperand(shape, 1), theirX = makeOperand(shape, 1);
    Matrix sampled = matrix;
    sampled.values = makeOperand(matrix.values.getShape(), 1);
    Timing forward = timeFastest(peer.prepareSpmm(matrix, x, theirY));
    Timing backward =
        timeFastest(peer.prepareSpmm(transposed, cotangent, theirX));
    Timing sampling = timeFastest({peer.prepareSddmm(sampled, cotangent, x)});

    auto spmm = [&] {
      return kernels::spmm(device, {*pattern, matrix.values, x});
    };
    auto gradients = [&] {
      return kernels::spmmBackward(device,
                                   {*pattern, matrix.values, x, cotangent, 1});
    };
    auto sddmm = [&] {
      return kernels::sddmm(device, {*pattern, cotangent, x, 1});
    };
    report("spmm", width, time(spmm), forward, compare(spmm(), theirY));
    report("training", width, time([&] { spmm(), gradients(); }),
           {forward.algorithm + " + " + backward.algorithm,
            forward.ms + backward.ms + sampling.ms},
           compare(gradients().xGradient, theirX) +
               compare(gradients().valuesGradient, sampled.values));
    report("masked_matmul", width, time(sddmm), sampling,
           compare(sddmm(), sampled.values));
  }

private:
  Buffer readArray(const std::string &path, SgradElement element) {
    std::vector<char> bytes(std::filesystem::file_size(path));
    if (!std::ifstream(path, std::ios::binary).read(bytes.data(), bytes.size()))
      fail("cannot read ", path);
    Buffer buffer = device.allocate(
        element, {int64_t(bytes.size()) / getElementBytes(element)});
    device.copyFromHost(buffer.getData(), bytes.data(), buffer.getBytes());
    return buffer;
  }

  Matrix readMatrix(const std::string &prefix) {
    return {readArray(prefix + "offsets", SGRAD_I32),
            readArray(prefix + "rows", SGRAD_I32),
            readArray(prefix + "columns", SGRAD_I32),
            readArray(prefix + "values", SGRAD_F32)};
  }

  Buffer makeOperand(const Shape &shape, int64_t salt) {
    Buffer buffer = device.allocate(SGRAD_F32, shape);
    fillKernel<<<kBlocks, kThreads, 0, stream>>>(buffer.getData<float>(),
                                                 buffer.getNumElements(), salt);
    check(cudaGetLastError());
    return buffer;
  }

  /// Gives the checksum.
  double compare(const Buffer &ours, const Buffer &theirs) {
    double totals[2] = {};
    Buffer buffer = device.allocate(SGRAD_F64, {2});
    device.copyFromHost(buffer.getData(), totals, sizeof(totals));
    compareKernel<<<kBlocks, kThreads, 0, stream>>>(
        ours.getData<float>(), theirs.getData<float>(), ours.getNumElements(),
        buffer.getData<double>());
    check(cudaGetLastError());
    device.copyToHost(totals, buffer.getData(), sizeof(totals));
    if (totals[1] != 0)
      fail(totals[1], " of ", formatShape(ours.getShape()),
           " results differ from cuSPARSE's");
    return totals[0];
  }

  /// The median of up to 21 calls within 100 ms, after one to warm up.
  float time(const std::function<void()> &work) {
    work();
    std::vector<float> times;
    for (float spent = 0; times.size() < 21 && spent < 100;
         spent += times.back()) {
      check(cudaEventRecord(start, stream));
      work();
      check(cudaEventRecord(stop, stream));
      check(cudaEventSynchronize(stop));
      check(cudaEventElapsedTime(&times.emplace_back(), start, stop));
    }
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
  }

  /// Leaves the fastest algorithm's result.
  Timing timeFastest(const std::vector<Algorithm> &algorithms) {
    const Algorithm *best = &algorithms.at(0);
    float bestMs = HUGE_VALF;
    for (const Algorithm &algorithm : algorithms) {
      float ms = time(algorithm.run);
      if (ms < bestMs)
        best = &algorithm, bestMs = ms;
    }
    best->run();
    return {best->name, bestMs};
  }

  static void report(const char *product, int64_t width, float ms,
                     const Timing &peer, double checksum) {
    std::printf("{\"product\": \"%s\", \"width\": %d, \"ms\": %g, "
                "\"cusparse_ms\": %g, \"algorithm\": \"%s\", "
                "\"checksum\": %.17g}\n",
                product, int(width), ms, peer.ms, peer.algorithm.c_str(),
                checksum);
  }

  Device &device;
  cudaStream_t stream;
  Cusparse peer;
  Matrix matrix, transposed;
  PatternRef pattern;
  cudaEvent_t start = nullptr, stop = nullptr;
};

} // namespace

int main(int argc, char **argv) try {
  if (argc < 3)
    fail("usage: sgrad-cuda-bench FOLDER WIDTH...");
  DeviceOptions options{DeviceKind::CUDA};
  // The device explains a missing GPU better than the next call would.
  Device::open(options);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));
  options.stream = stream;
  Ref<Device> device = Device::open(options);
  Benchmark benchmark(*device, argv[1]);
  for (int i = 2; i < argc; ++i)
    benchmark.run(std::stoll(argv[i]));
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
