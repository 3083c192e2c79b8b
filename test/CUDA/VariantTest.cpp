//===- VariantTest.cpp - Paths that only the CUDA device has --------------===//
//
// Each test forces a second path through a kernel, and compares it with the one
// that the shared suites check against their references.
//
//===----------------------------------------------------------------------===//

#include "DeviceTest.h"
#include "SparseGrad/Runtime/Kernels/Attention.h"
#include "SparseGrad/Runtime/Kernels/DenseConv.h"
#include "SparseGrad/Runtime/Kernels/Pattern.h"
#include "SparseGrad/Runtime/Kernels/Product.h"
#include "SparseGrad/Runtime/Kernels/Random.h"
#include "SparseGrad/Runtime/Kernels/SparseConv.h"

#include <cmath>
#include <cuda_runtime.h>

namespace sgrad::runtime::test {
namespace {

class VariantTest : public DeviceTest {
protected:
  /// A copy that is aligned to its element only.
  Buffer misalign(const Buffer &buffer) {
    Buffer storage =
        device->allocate(buffer.getElement(), {buffer.getNumElements() + 4});
    char *data = storage.getData<char>() + getElementBytes(buffer.getElement());
    device->copy(data, buffer.getData(), buffer.getBytes());
    return {storage.getView().owner, data, buffer.getElement(),
            buffer.getShape()};
  }

  Buffer draw(const Shape &shape, SgradElement element) {
    return upload(randomDense(shape), element);
  }

  Ref<const Rulebook> makeRulebook(int64_t sites) {
    Shape grid = {1, 12, 12, 12};
    return findRulebook(
        *device, *makePattern(randomEntries(grid, sites), grid),
        {{3, 3, 3}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, /*submanifold=*/true});
  }

  /// Its scratch memory is an eighth of `limit`.
  static Ref<Device> openLimited(int64_t limit) {
    DeviceOptions options;
    options.memoryLimit = limit;
    return openTestDevice(options);
  }

  void expectSame(const std::vector<Buffer> &actual,
                  const std::vector<Buffer> &expected) {
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(isClose(actual[i], download(expected[i]))) << "result " << i;
  }
};

TEST_F(VariantTest, AnyOneOperandMayBeMisaligned) {
  Ref<const Rulebook> rulebook = makeRulebook(70);
  int64_t n = rulebook->input->getNumEntries();
  PatternRef pattern = makePattern(randomEntries({n, n}, 200), {n, n});
  for (SgradElement element : kFloats) {
    Buffer values = draw({pattern->getNumEntries()}, element);
    Buffer kernel = draw({3, 3, 3, 8, 8}, element);
    auto run = [&](const std::vector<Buffer> &in) -> std::vector<Buffer> {
      SpmmBackwardResults product =
          kernels::spmmBackward(*device, {*pattern, values, in[0], in[1], 2});
      AttentionResults attended = kernels::attention(
          *device, {*pattern, in[0], in[1], in[2], /*seed=*/0, /*dropout=*/0});
      AttentionBackwardResults gradients = kernels::attentionBackward(
          *device, {*pattern, in[0], in[1], in[2], /*seed=*/0, /*dropout=*/0,
                    attended.result, attended.logSumExp, in[3]});
      return {kernels::spmm(*device, {*pattern, values, in[0], in[1]}),
              kernels::sddmm(*device, {*pattern, in[0], in[1], 1}),
              product.valuesGradient,
              product.xGradient,
              attended.result,
              gradients.queryGradient,
              gradients.keyGradient,
              gradients.valueGradient,
              kernels::sparseConv(*device,
                                  {*rulebook, in[0], kernel, 1, false, false}),
              kernels::sparseConvKernelGrad(
                  *device, {*rulebook, in[0], in[1], 1, false})};
    };
    std::vector<Buffer> aligned(4);
    for (Buffer &operand : aligned)
      operand = draw({n, 8}, element);
    std::vector<Buffer> expected = run(aligned);
    for (size_t i = 0; i < aligned.size(); ++i) {
      SCOPED_TRACE(i);
      std::vector<Buffer> operands = aligned;
      operands[i] = misalign(aligned[i]);
      expectSame(run(operands), expected);
    }
  }
}

TEST_F(VariantTest, AHugeRowGetsLongerPieces) {
  constexpr int64_t kLength = 40000;
  Entries entries;
  for (int64_t column = 0; column < kLength; ++column)
    entries.push_back({1, column});
  Dense values = randomDense({kLength}), x = randomDense({kLength, 1});
  Dense expected({3, 1});
  for (int64_t i = 0; i < kLength; ++i)
    expected[1] += values[i] * x[i];
  EXPECT_TRUE(isClose(
      kernels::spmm(*device, {*makePattern(entries, {3, kLength}),
                              upload(values, SGRAD_F64), upload(x, SGRAD_F64)}),
      expected));
}

TEST_F(VariantTest, StripsNarrowToFitTheCache) {
  int cacheBytes = 0;
  ASSERT_EQ(cudaDeviceGetAttribute(&cacheBytes, cudaDevAttrL2CacheSize, 0),
            cudaSuccess);
  for (int64_t stripBytes : {128, 256, 512}) {
    int64_t columns = cacheBytes / 2 / stripBytes;
    PatternRef pattern =
        makePattern(randomEntries({20, columns}, 300), {20, columns});
    Buffer values = draw({pattern->getNumEntries()}, SGRAD_F32);
    Buffer rows = draw({20, 140}, SGRAD_F32);
    auto run = [&](const Buffer &x) -> std::vector<Buffer> {
      return {kernels::spmm(*device, {*pattern, values, x}),
              kernels::sddmm(*device, {*pattern, rows, x, 2})};
    };
    Buffer x = kernels::uniform(*device, {1, {columns, 140}, SGRAD_F32});
    expectSame(run(x), run(misalign(x)));
  }
}

TEST_F(VariantTest, SparseProductsTakeSeveralSlabs) {
  PatternRef pattern = makePattern(randomEntries({40, 40}, 900), {40, 40});
  EXPECT_EQ(getEntries(*kernels::multiply(*openLimited(1 << 20),
                                          {*pattern, *pattern})),
            getEntries(*kernels::multiply(*device, {*pattern, *pattern})));
}

TEST_F(VariantTest, ConvolutionsTakeSeveralTiles) {
  Ref<Device> limited = openLimited(1 << 18);
  for (const Shape &shape : {Shape{3, 4, 23, 17}, Shape{2, 2, 11, 9, 8}}) {
    size_t rank = shape.size() - 2;
    for (int64_t stride : {1, 2}) {
      ConvSettings options{Shape(rank, stride), Shape(rank, 3),
                           Shape(rank, stride)};
      Buffer x = draw(shape, SGRAD_F64);
      Buffer weight = draw(concat({2, shape[1]}, Shape(rank, 3)), SGRAD_F64);
      auto run = [&](Device &on) -> std::vector<Buffer> {
        Buffer y = kernels::conv(
            on, {x, weight, options.getOutputShape(shape, weight.getShape()),
                 options.depthwise, options.dilation, options.padding,
                 options.stride});
        return {y,
                kernels::convInputGrad(on, {y, weight, shape, options.depthwise,
                                            options.dilation, options.padding,
                                            options.stride}),
                kernels::convWeightGrad(
                    on, {x, y, weight.getShape(), options.depthwise,
                         options.dilation, options.padding, options.stride})};
      };
      expectSame(run(*limited), run(*device));
    }
  }
}

TEST_F(VariantTest, AnInfiniteWeightReachesOnlySitesWithThatNeighbour) {
  Ref<const Rulebook> rulebook = makeRulebook(300);
  int64_t sites = rulebook->input->getNumEntries();
  Dense kernel = randomDense({3, 3, 3, 8, 8});
  kernel[0] = kInfinity;
  Dense y = download(kernels::sparseConv(
      *device, {*rulebook, draw({sites, 8}, SGRAD_F32),
                upload(kernel, SGRAD_F32), 1, false, false}));
  Shape pairs = downloadIndices(kernels::pairs(*device, {*rulebook}));
  auto firstTap =
      std::count(pairs.begin(), pairs.begin() + pairs.size() / 3, 0);
  EXPECT_GT(firstTap, 0);
  EXPECT_EQ(std::count_if(y.data.begin(), y.data.end(),
                          [](double value) { return !std::isfinite(value); }),
            firstTap);
}

TEST_F(VariantTest, KernelGradientsAgreeAcrossTileSizesAndChunks) {
  Ref<const Rulebook> rulebook = makeRulebook(700);
  int64_t sites = rulebook->input->getNumEntries();
  Shape pairs = downloadIndices(kernels::pairs(*device, {*rulebook}));
  size_t count = pairs.size() / 3;
  for (int64_t width : {2, 7, 16, 30, 68}) {
    Dense x = randomDense({sites, width}), y = randomDense({sites, width});
    Dense expected({3, 3, 3, width, width});
    for (size_t pair = 0; pair < count; ++pair)
      for (int64_t i = 0; i < width * width; ++i)
        expected[pairs[pair] * width * width + i] +=
            x[pairs[count + pair] * width + i / width] *
            y[pairs[2 * count + pair] * width + i % width];
    for (SgradElement element : kFloats)
      EXPECT_TRUE(isClose(kernels::sparseConvKernelGrad(
                              *device, {*rulebook, upload(x, element),
                                        upload(y, element), 1, false}),
                          expected))
          << width;
  }
}

} // namespace
} // namespace sgrad::runtime::test
