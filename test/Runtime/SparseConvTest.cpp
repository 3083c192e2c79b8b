//===- SparseConvTest.cpp - Rulebooks and sparse convolution --------------===//

#include "SparseGrad/Runtime/Kernels/SparseConv.h"
#include "DeviceTest.h"

#include <algorithm>

namespace sgrad::runtime::test {
namespace {

const SiteWindow kSubmanifold{{3, 3, 3}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, true};
const SiteWindow kHalving{{2, 2, 2}, {2, 2, 2}, {0, 0, 0},
                          {1, 1, 1}, false,     true};
const SiteWindow kWindows[] = {
    kSubmanifold,
    kHalving,
    {{1, 1, 1}, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}, true},
    {{5, 1, 3}, {1, 1, 1}, {2, 0, 3}, {1, 1, 3}, true},
    {{5, 5, 5}, {1, 1, 1}, {2, 2, 2}, {1, 1, 1}, true},
    {{2, 2, 2}, {2, 2, 2}, {0, 0, 0}, {1, 1, 1}},
    {{3, 3, 3}, {2, 2, 2}, {1, 1, 1}, {1, 1, 1}},
    {{3, 3, 3}, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}},
    {{1, 1, 1}, {3, 2, 4}, {0, 0, 0}, {1, 1, 1}, false, true},
    {{2, 1, 4}, {3, 1, 2}, {4, 0, 1}, {2, 5, 2}, false, true},
    {{2, 2, 2},
     {2, 2, 2},
     {0, 0, 0},
     {1, 1, 1},
     false,
     false,
     true,
     {14, 12, 18}},
    {{3, 1, 4},
     {2, 3, 1},
     {1, 2, 0},
     {1, 1, 2},
     false,
     false,
     true,
     {9, 20, 11}}};

struct Pair {
  int64_t tap, input, output;
};

class SparseConvTest : public DeviceTest {
protected:
  /// Builds the rulebook, and the reference by trying each tap at each site.
  void prepare(const Shape &grid, const Entries &sites,
               const SiteWindow &window) {
    rulebook = findRulebook(*device, *makePattern(sites, grid), window);
    outputGrid = grid;
    for (int dim = 0; dim < 3; ++dim) {
      int64_t stride = window.stride[dim];
      int64_t room = grid[dim + 1] + 2 * window.padding[dim] -
                     window.dilation[dim] * (window.size[dim] - 1) - 1;
      outputGrid[dim + 1] =
          window.generative
              ? window.extents[dim]
              : (room + (window.ceilMode ? stride - 1 : 0)) / stride + 1;
    }
    tapShape = {window.size.begin(), window.size.end()};
    numInputs = int64_t(sites.size());
    std::map<Shape, std::vector<Pair>> reached;
    for (int64_t tap = 0; tap < getNumElements(tapShape); ++tap) {
      for (int64_t input = 0; input < numInputs; ++input) {
        Shape site = sites[input];
        bool exists = true;
        for (int64_t dim = 2, rest = tap; dim >= 0; rest /= tapShape[dim--]) {
          int64_t &cell = site[dim + 1], stride = window.stride[dim];
          int64_t shift =
              rest % tapShape[dim] * window.dilation[dim] - window.padding[dim];
          exists &= window.generative || (cell - shift) % stride == 0;
          cell = window.generative ? cell * stride + shift
                                   : (cell - shift) / stride;
          exists &= cell >= 0 && cell < outputGrid[dim + 1];
        }
        if (exists && (!window.submanifold ||
                       std::binary_search(sites.begin(), sites.end(), site)))
          reached[site].push_back({tap, input, 0});
      }
    }
    outputs.clear();
    pairs.clear();
    for (const auto &[site, found] : reached) {
      for (Pair pair : found)
        pairs.push_back({pair.tap, pair.input, int64_t(outputs.size())});
      outputs.push_back(site);
    }
    std::sort(pairs.begin(), pairs.end(), [](Pair a, Pair b) {
      return std::tie(a.tap, a.input) < std::tie(b.tap, b.input);
    });
  }

  void checkRulebook() {
    EXPECT_EQ(rulebook->output->getShape(), outputGrid);
    EXPECT_EQ(getEntries(*rulebook->output), outputs);
    Shape expected;
    for (auto field : {&Pair::tap, &Pair::input, &Pair::output})
      for (const Pair &pair : pairs)
        expected.push_back(pair.*field);
    Buffer found = kernels::pairs(*device, {*rulebook});
    EXPECT_EQ(found.getShape(), (Shape{3, int64_t(pairs.size())}));
    EXPECT_EQ(downloadIndices(found), expected);
  }

  /// From `groups` times `in` channels to `groups` times `out`.
  void checkConvolution(int64_t groups, int64_t in, int64_t out, bool reversed,
                        bool withInfinity = false) {
    auto numOutputs = int64_t(outputs.size());
    Dense x = randomDense({reversed ? numOutputs : numInputs, groups * in});
    Dense cotangent =
        randomDense({reversed ? numInputs : numOutputs, groups * out});
    Dense kernel = randomDense(concat(tapShape, {in, groups * out}));
    if (withInfinity)
      x[0] = cotangent[0] = x[x.size() - 1] = kernel[in * groups * out - 1] =
          kInfinity;
    Dense y(cotangent.shape), xGrad(x.shape), kernelGrad(kernel.shape);
    for (Pair pair : pairs) {
      if (reversed)
        std::swap(pair.input, pair.output);
      for (int64_t c = 0; c < in; ++c) {
        for (int64_t o = 0; o < groups * out; ++o) {
          int64_t from = (pair.input * groups + o / out) * in + c;
          int64_t to = pair.output * groups * out + o;
          int64_t weight = (pair.tap * in + c) * groups * out + o;
          y[to] += x[from] * kernel[weight];
          xGrad[from] += cotangent[to] * kernel[weight];
          kernelGrad[weight] += x[from] * cotangent[to];
        }
      }
    }
    for (SgradElement element : kFloats) {
      Buffer features = upload(x, element), weights = upload(kernel, element);
      Buffer gradient = upload(cotangent, element);
      EXPECT_TRUE(
          isClose(kernels::sparseConv(*device, {*rulebook, features, weights,
                                                groups, reversed, false}),
                  y));
      EXPECT_TRUE(
          isClose(kernels::sparseConv(*device, {*rulebook, gradient, weights,
                                                groups, !reversed, true}),
                  xGrad));
      EXPECT_TRUE(isClose(
          kernels::sparseConvKernelGrad(
              *device, {*rulebook, features, gradient, groups, reversed}),
          kernelGrad));
    }
  }

  void prepareRandom(const SiteWindow &window, int64_t count) {
    Shape grid{2, 7, 6, 9};
    prepare(grid, randomEntries(grid, count), window);
  }

  Ref<const Rulebook> rulebook;
  Shape outputGrid, tapShape;
  int64_t numInputs = 0;
  Entries outputs;
  std::vector<Pair> pairs;
};

TEST_F(SparseConvTest, HandlesAnyWindow) {
  for (const SiteWindow &window : kWindows) {
    for (int64_t count : {0, 1, 120}) {
      prepareRandom(window, count);
      SCOPED_TRACE(formatShape(tapShape) + " to " + formatShape(outputGrid));
      checkRulebook();
      checkConvolution(1, 3, 5, /*reversed=*/false);
      checkConvolution(1, 4, 2, /*reversed=*/true);
    }
  }
}

TEST_F(SparseConvTest, HandlesAnyChannels) {
  const Shape channels[] = {{1, 1, 1},  {1, 16, 16}, {1, 7, 33}, {1, 70, 24},
                            {1, 0, 4},  {2, 3, 5},   {3, 8, 16}, {19, 1, 1},
                            {32, 1, 1}, {5, 1, 2},   {1, 2, 140}};
  for (const SiteWindow &window : {kSubmanifold, kHalving}) {
    prepareRandom(window, 70);
    for (const Shape &sizes : channels) {
      SCOPED_TRACE(formatShape(sizes));
      checkConvolution(sizes[0], sizes[1], sizes[2], !window.submanifold);
    }
  }
}

TEST_F(SparseConvTest, HandlesEmptyOperands) {
  // The last window misses the site, and so has an input but no output.
  for (const SiteWindow &window : {kSubmanifold, kHalving, kWindows[8]})
    for (const Entries &sites : {Entries{}, Entries{{0, 1, 1, 1}}}) {
      prepare({int64_t(sites.size()), 4, 4, 4}, sites, window);
      checkRulebook();
      for (const Shape &channels : listShapes(2, {0, 1, 17}))
        for (bool reversed : {false, true})
          checkConvolution(1 + reversed, channels[0], channels[1], reversed);
    }
}

TEST_F(SparseConvTest, HandlesManySites) {
  Shape grid{1, 3, 50, 60};
  Entries sites = randomEntries(grid, 3000);
  for (const SiteWindow &window : {kSubmanifold, kHalving}) {
    prepare(grid, sites, window);
    checkRulebook();
    checkConvolution(1, 2, 3, /*reversed=*/false);
  }
}

TEST_F(SparseConvTest, KeepsInfinityToItsNeighbours) {
  prepareRandom(kSubmanifold, 100);
  checkConvolution(1, 5, 9, /*reversed=*/false, /*withInfinity=*/true);
  prepareRandom(kHalving, 100);
  for (const Shape &sizes : {Shape{1, 19, 35}, {2, 3, 7}, {7, 1, 1}})
    for (bool reversed : {false, true})
      checkConvolution(sizes[0], sizes[1], sizes[2], reversed,
                       /*withInfinity=*/true);
}

TEST_F(SparseConvTest, SharesTheSearch) {
  PatternRef sites = makePattern({{0, 1, 2, 3}}, {1, 4, 4, 4});
  EXPECT_EQ(findRulebook(*device, *sites, kSubmanifold)->output.get(),
            sites.get());
  EXPECT_EQ(findRulebook(*device, *sites, kHalving)->output.get(),
            findRulebook(*device, *sites, kHalving)->output.get());
}

TEST_F(SparseConvTest, SpendsNothingOnAVastGrid) {
  constexpr int64_t kSide = 1 << 19, kLast = kSide - 1;
  Entries sites{{0, 0, 0, kLast},
                {0, 0, 1, 0},
                {1, kLast, kLast, kLast - 1},
                {1, kLast, kLast, kLast}};
  for (const SiteWindow &window : {kSubmanifold, kHalving}) {
    prepare({2, kSide, kSide, kSide}, sites, window);
    checkRulebook();
  }
  EXPECT_LT(device->getMemoryUse().peak, 1 << 20);
}

TEST_F(SparseConvTest, RefusesAGridBeyondItsKeys) {
  PatternRef sites =
      makePattern({{0, 1, 2, 3}}, {1, 1 << 30, 1 << 30, 1 << 30});
  std::string message =
      getError([&] { findRulebook(*device, *sites, kSubmanifold); });
  EXPECT_NE(message.find("1073741824"), std::string::npos) << message;
}

} // namespace
} // namespace sgrad::runtime::test
