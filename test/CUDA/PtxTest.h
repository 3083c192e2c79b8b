//===- PtxTest.h - Runs a piece of PTX in one warp --------------*- C++ -*-===//

#ifndef SPARSEGRAD_TEST_CUDA_PTXTEST_H
#define SPARSEGRAD_TEST_CUDA_PTXTEST_H

#include "DeviceTest.h"

#include <cuda_runtime.h>

#include <array>

namespace sgrad::runtime::test {

class PtxTest : public DeviceTest {
protected:
  using Words = std::array<uint64_t, 32>;

  /// `body` finds its lane's number in `%lane`, and its word in `%x`, which is
  /// at `%place` of the array `%words`. What it leaves in `%x` is the result.
  /// It has the registers `%p`, `%h`, `%r` and `%d`, of 1 to 64 bits, each
  /// numbered from 0 to 4.
  static std::string makeModule(const std::string &body,
                                const std::string &preamble = "") {
    return ".version 8.1\n.target sm_80\n.address_size 64\n" + preamble + R"(
      .visible .entry test(.param .u64 .ptr .align 1 array) {
        .reg .pred %p<5>; .reg .b16 %h<5>; .reg .b32 %r<5>, %lane;
        .reg .b64 %d<5>, %x, %words, %place;
        ld.param.b64 %words, [array];
        cvta.to.global.u64 %words, %words;
        mov.u32 %lane, %tid.x;
        mad.wide.u32 %place, %lane, 8, %words;
        ld.global.b64 %x, [%place];
        )" +
           body + R"(
        st.global.b64 [%place], %x;
        ret;
      })";
  }

  /// Throws the log of a module that does not load.
  Words runModule(const std::string &module, Words words = {}) {
    Buffer buffer = device->allocate(SGRAD_I64, {32});
    device->copyFromHost(buffer.getData(), words.data(), sizeof(words));
    device->synchronize();

    // The driver may write to the log as late as the launch.
    static char log[1024];
    static cudaJitOption options[] = {cudaJitErrorLogBuffer,
                                      cudaJitErrorLogBufferSizeBytes};
    static void *values[2];
    values[0] = log;
    values[1] = reinterpret_cast<void *>(sizeof(log));
    cudaLibrary_t library = nullptr;
    cudaKernel_t kernel = nullptr;
    void *data = buffer.getData(), *arguments[] = {static_cast<void *>(&data)};
    if (cudaLibraryLoadData(&library, module.c_str(), options, values, 2,
                            nullptr, nullptr, 0) != cudaSuccess ||
        cudaLibraryGetKernel(&kernel, library, "test") != cudaSuccess ||
        cudaLaunchKernel(static_cast<const void *>(kernel), dim3(1), dim3(32),
                         arguments, 0, cudaStreamLegacy) != cudaSuccess) {
      static_cast<void>(cudaGetLastError());
      fail(log);
    }
    EXPECT_EQ(cudaStreamSynchronize(cudaStreamLegacy), cudaSuccess);
    device->copyToHost(words.data(), data, sizeof(words));
    return words;
  }

  Words run(const std::string &body, const Words &words = {}) {
    return runModule(makeModule(body), words);
  }

  template <typename F>
  static Words tabulate(F ofLane) {
    Words words{};
    for (unsigned lane = 0; lane < words.size(); ++lane)
      words[lane] = ofLane(lane);
    return words;
  }
};

} // namespace sgrad::runtime::test

#endif // SPARSEGRAD_TEST_CUDA_PTXTEST_H
