//===- TensorCoreTest.cpp - Tensor cores beside the plain kernels ---------===//

#include "DeviceTest.h"
#include "SparseGrad/Runtime/Kernels/Product.h"
#include "SparseGrad/Runtime/Kernels/SparseConv.h"

namespace sgrad::runtime::test {
namespace {

class TensorCoreTest : public DeviceTest {
protected:
  /// Gives results of operands of one type, widened or not.
  using Compute =
      std::function<std::vector<Buffer>(Device &, SgradElement, bool widens)>;

  static Ref<Device> openWithTf32() {
    DeviceOptions options;
    options.allowsTf32 = true;
    return openTestDevice(options);
  }

  /// The operands must be exact in all types.
  void compare(const Compute &compute) {
    std::vector<Buffer> expected = compute(*device, SGRAD_F64, false);
    for (SgradElement element : {SGRAD_F16, SGRAD_BF16, SGRAD_F32}) {
      std::vector<Buffer> found = compute(*fast, element, ++turn % 2);
      for (size_t i = 0; i < found.size(); ++i)
        EXPECT_TRUE(isClose(found[i], download(expected[i]))) << "result " << i;
    }
  }

  void checkConvolution(const Rulebook &rulebook, int64_t groups, int64_t in,
                        int64_t out, bool withInfinity = false) {
    SCOPED_TRACE(formatShape({groups, in, out}));
    const std::array<int64_t, 3> &size = rulebook.window.size;
    Dense x = randomHalves({rulebook.input->getNumEntries(), groups * in});
    Dense g = randomHalves({rulebook.output->getNumEntries(), groups * out});
    Dense kernel = randomHalves({size[0], size[1], size[2], in, groups * out});
    if (withInfinity)
      kernel[5] = x[3] = kInfinity;
    compare([&](Device &on, SgradElement element, bool widens) {
      auto put = [&](const Dense &dense) { return upload(dense, element); };
      return std::vector{
          kernels::sparseConv(on, {rulebook, put(x), put(kernel), groups, false,
                                   false, widens}),
          kernels::sparseConv(
              on, {rulebook, put(g), put(kernel), groups, true, true, widens}),
          kernels::sparseConvKernelGrad(
              on, {rulebook, put(x), put(g), groups, false, /*widens=*/true})};
    });
  }

  Ref<const Rulebook> draw(int64_t side, int64_t count,
                           const SiteWindow &window) {
    Shape grid{1, side, side, side};
    return findRulebook(*device, *makePattern(randomEntries(grid, count), grid),
                        window);
  }

  Ref<Device> fast = openWithTf32();
  int turn = 0;
};

const SiteWindow kLine{{1, 1, 3}, {1, 1, 1}, {0, 0, 1}, {1, 1, 1}, true};
const SiteWindow kHalving{{2, 2, 2}, {2, 2, 2}, {0, 0, 0}, {1, 1, 1}};

TEST_F(TensorCoreTest, ConvolutionChannels) {
  Ref<const Rulebook> rulebook = draw(6, 170, kLine);
  for (auto [groups, in, out] :
       {std::array{1, 16, 16}, {1, 3, 35}, {1, 72, 65}, {2, 8, 40}, {4, 2, 2}})
    checkConvolution(*rulebook, groups, in, out);
}

TEST_F(TensorCoreTest, StridedAndEmptyConvolutions) {
  checkConvolution(*draw(7, 200, kHalving), 1, 16, 40);
  checkConvolution(*draw(7, 0, kHalving), 1, 16, 40);
}

TEST_F(TensorCoreTest, ManyTilesAreNotSplit) {
  checkConvolution(*draw(8, 330, kLine), 65, 2, 9);
}

TEST_F(TensorCoreTest, AMissingNeighbourIsNoFactor) {
  checkConvolution(*draw(6, 100, kLine), 1, 16, 16, /*withInfinity=*/true);
}

TEST_F(TensorCoreTest, BlocksAndDenseProducts) {
  Entries entries;
  for (int64_t i = 0; i < int64_t(48) * 160; ++i)
    if ((i / 160 / 16 + i % 160 / 16) % 3)
      entries.push_back({i / 160, i % 160});
  PatternRef pattern = makePattern(entries, {48, 160});
  Dense values = randomHalves({int64_t(entries.size())});
  Dense x = randomHalves({160, 70}), g = randomHalves({48, 70});
  compare([&](Device &on, SgradElement element, bool widens) {
    auto put = [&](const Dense &dense) { return upload(dense, element); };
    std::vector results{
        kernels::spmm(on, {*pattern, put(values), put(x)}),
        kernels::spmm(on, {*pattern, put(values), put(g), {}, true}),
        kernels::sddmm(on, {*pattern, put(g), put(x), 1, false, true}),
        kernels::gemm(on, {put(g), put(x), false, true, widens})};
    if (!isHalf(element)) {
      auto both =
          kernels::spmmBackward(on, {*pattern, put(values), put(x), put(g)});
      results.insert(results.end(), {both.valuesGradient, both.xGradient});
    }
    return results;
  });
}

TEST_F(TensorCoreTest, F32BecomesTf32OnlyOnRequest) {
  // TF32 has 10 bits after the point, so this rounds up, and is not cut off.
  constexpr double kFine = 1 + 0x3p-12, kRounded = 1 + 0x1p-10;
  auto fill = [&](const Shape &shape, double value) {
    return upload({shape, std::vector(getNumElements(shape), value)},
                  SGRAD_F32);
  };
  PatternRef blocks = makePattern(randomBlocks({16, 16}, 16, 1000), {16, 16});
  Ref<const Rulebook> lone = draw(1, 1, kLine);
  for (const auto &[on, factor] :
       {std::pair{device, kFine}, {fast, kRounded}}) {
    Buffer x = fill({16, 16}, kFine);
    EXPECT_EQ(download(kernels::spmm(*on, {*blocks, fill({256}, 1), x}))[0],
              16 * factor);
    EXPECT_EQ(
        download(kernels::sparseConv(
            *on, {*lone, fill({1, 16}, kFine), fill({1, 1, 3, 16, 16}, 1)}))[0],
        16 * factor);
  }
}

} // namespace
} // namespace sgrad::runtime::test
