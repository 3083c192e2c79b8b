//===- sgrad-cuda-layers.cpp - Times the layers that have no peer here ----===//
//
//   sgrad-cuda-layers SIDE
//
// The sites are a rough surface of SIDE x SIDE voxels, and the graph joins each
// to its neighbours. This prints a line of JSON for each timing.
//
//===----------------------------------------------------------------------===//

#include "SparseGrad/Runtime/Kernels/Attention.h"
#include "SparseGrad/Runtime/Kernels/Random.h"
#include "SparseGrad/Runtime/Kernels/SparseConv.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>

using namespace sgrad::runtime;

static Buffer listSurface(Device &device, int64_t side) {
  int64_t count = side * side;
  Shape list(4 * count);
  for (int64_t i = 0; i < count; ++i) {
    int64_t d = list[count + i] = i / side, h = list[2 * count + i] = i % side;
    list[3 * count + i] =
        32 + std::lround(15 * (std::sin(d / 11.0) + std::cos(h / 7.0)));
  }
  Buffer buffer = device.allocate(SGRAD_I64, {4, count});
  device.copyFromHost(buffer.getData(), list.data(), buffer.getBytes());
  return buffer;
}

/// Prints and returns the median of nine calls, in which `work` takes `flops`
/// useful ones.
static double report(Device &device, const std::string &name, double flops,
                     const std::function<void()> &work, double f32Ms = 0) {
  using Clock = std::chrono::steady_clock;
  std::array<double, 9> times{};
  for (double &ms : times) {
    device.synchronize();
    Clock::time_point start = Clock::now();
    work();
    device.synchronize();
    ms =
        std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  }
  std::sort(times.begin(), times.end());
  double ms = times[times.size() / 2];
  std::printf(
      "{\"name\": \"%s\", \"ms\": %g, \"gflops\": %g, \"f32_ms\": %g}\n",
      name.c_str(), ms, flops / ms / 1e6, f32Ms);
  std::fflush(stdout);
  return ms;
}

/// Numbers of either sign, between 1/8 and 1/4 in size.
static Buffer fill(Device &device, SgradElement element, const Shape &shape) {
  Buffer buffer = device.allocate(element, shape);
  dispatchAnyFloat(element, [&](auto zero) {
    std::vector<decltype(zero)> values(buffer.getNumElements());
    for (size_t i = 0; i < values.size(); ++i)
      values[i] =
          decltype(zero)(float(61 + i % 61) / (i % 7 < 3 ? 488.0F : -488.0F));
    device.copyFromHost(buffer.getData(), values.data(), buffer.getBytes());
  });
  return buffer;
}

static void timeConvolution(Device &plain, const Rulebook &rulebook,
                            int64_t pairs, int64_t channels) {
  DeviceOptions options{DeviceKind::CUDA};
  options.allowsTf32 = true;
  Ref<Device> rounding = Device::open(options);
  double f32Ms = 0;
  auto time = [&](Device &device, SgradElement element, const char *type) {
    Buffer x =
        fill(device, element, {rulebook.input->getNumEntries(), channels});
    Buffer kernel = fill(device, element, {3, 3, 3, channels, channels});
    return report(
        device,
        "submanifold training, width " + std::to_string(channels) + ", " + type,
        6.0 * pairs * channels * channels,
        [&] {
          Buffer y = kernels::sparseConv(
              device, {rulebook, x, kernel, 1, false, false});
          kernels::sparseConv(device, {rulebook, y, kernel, 1, true, true});
          kernels::sparseConvKernelGrad(
              device, {rulebook, x, y, 1, false, /*widens=*/isHalf(element)});
        },
        f32Ms);
  };
  f32Ms = time(plain, SGRAD_F32, "f32");
  time(plain, SGRAD_F16, "f16");
  time(plain, SGRAD_BF16, "bf16");
  time(*rounding, SGRAD_F32, "TF32");
}

static void timeAttention(Device &device, const Buffer &pairs, int64_t nodes) {
  int64_t count = pairs.getSize(1);
  Buffer ends(nullptr, pairs.getData<int64_t>() + count, SGRAD_I64, {2, count});
  PatternRef graph = device.fromCoordinates(ends, {nodes, nodes}).pattern;
  Buffer value = kernels::uniform(device, {1, {nodes, 8, 8}, SGRAD_F32});
  for (bool additive : {true, false}) {
    Buffer key =
        additive ? kernels::uniform(device, {2, {nodes, 8}, SGRAD_F32}) : value;
    std::string kind = additive ? "additive" : "dot-product";
    report(device, kind + " attention training, 8 heads of 8", 0, [&] {
      AttentionResults y =
          kernels::attention(device, {*graph, key, key, value, /*seed=*/0,
                                      /*dropout=*/0, additive});
      kernels::attentionBackward(device, {*graph, key, key, value, /*seed=*/0,
                                          /*dropout=*/0, y.result, y.logSumExp,
                                          value, additive});
    });
  }
}

int main(int argc, char **argv) try {
  if (argc != 2)
    fail("usage: sgrad-cuda-layers SIDE");
  int64_t side = std::stoll(argv[1]);
  Ref<Device> device = Device::open({DeviceKind::CUDA});
  Buffer list = listSurface(*device, side);
  Ref<const Rulebook> rulebook;
  report(*device,
         "pattern and rulebook, " + std::to_string(side * side) + " sites", 0,
         [&] {
           rulebook = kernels::rulebook(
               *device,
               {*device->fromCoordinates(list, {1, side, side, 64}).pattern,
                /*window=*/{3, 3, 3}, /*ceilMode=*/false,
                /*dilation=*/{1, 1, 1}, /*padding=*/{1, 1, 1},
                /*stride=*/{1, 1, 1}, /*subm=*/true});
         });
  Buffer pairs = kernels::pairs(*device, {*rulebook});
  for (int64_t channels : {16, 64, 128})
    timeConvolution(*device, *rulebook, pairs.getSize(1), channels);
  timeAttention(*device, pairs, side * side);
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
