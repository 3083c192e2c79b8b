//===- DenseConvTest.cpp - Dense convolution and its gradients ------------===//

#include "SparseGrad/Runtime/Kernels/DenseConv.h"
#include "DeviceTest.h"

namespace sgrad::runtime::test {
namespace {

/// Calls `fn` with the flat positions of each product's x, weight and y.
template <typename Fn>
void forEachProduct(const Shape &x, const Shape &weight, const Shape &y,
                    const ConvSettings &options, const Fn &fn) {
  auto getSpatialSize = [](const Shape &shape) {
    return getNumElements({shape.begin() + 2, shape.end()});
  };
  int64_t inSize = getSpatialSize(x), taps = getSpatialSize(weight);
  int64_t outSize = getSpatialSize(y);
  for (int64_t pair = 0; pair < outSize * taps; ++pair) {
    int64_t out = pair / taps, tap = pair % taps, in = 0, pitch = 1;
    bool inside = true;
    for (size_t dim = x.size() - 1; dim >= 2; --dim) {
      int64_t i = out % y[dim] * options.stride[dim - 2] -
                  options.padding[dim - 2] +
                  tap % weight[dim] * options.dilation[dim - 2];
      inside &= i >= 0 && i < x[dim];
      in += i * pitch;
      pitch *= x[dim];
      out /= y[dim];
      tap /= weight[dim];
    }
    for (int64_t plane = 0; inside && plane < y[0] * y[1]; ++plane)
      for (int64_t c = 0, o = plane % y[1]; c < weight[1]; ++c) {
        int64_t channel = options.depthwise ? o / (y[1] / x[1]) : c;
        fn((plane / y[1] * x[1] + channel) * inSize + in,
           (o * weight[1] + c) * taps + pair % taps,
           plane * outSize + pair / taps);
      }
  }
}

class DenseConvTest : public DeviceTest {
protected:
  /// The output has `extra` more positions than x has windows, on each axis.
  void check(const Shape &xShape, const Shape &weightShape,
             const ConvSettings &options, SgradElement element,
             int64_t extra = 0) {
    SCOPED_TRACE(formatShape(xShape) + " by " + formatShape(weightShape) +
                 ", stride " + formatShape(options.stride) + ", padding " +
                 formatShape(options.padding) + ", dilation " +
                 formatShape(options.dilation) + ", " +
                 getElementName(element));
    Shape yShape = options.getOutputShape(xShape, weightShape);
    for (size_t dim = 2; dim < yShape.size(); ++dim)
      yShape[dim] += extra;
    Dense x = randomDense(xShape), weight = randomDense(weightShape);
    Dense g = randomDense(yShape), y(yShape), dx(xShape), dw(weightShape);
    for (double value : planted) {
      Dense &operand = *std::array{&x, &weight, &g}[draw(0, 2)];
      if (operand.size() > 0)
        operand[draw(0, operand.size() - 1)] = value;
    }
    forEachProduct(xShape, weightShape, yShape, options,
                   [&](int64_t in, int64_t tap, int64_t out) {
                     y[out] += x[in] * weight[tap];
                     dx[in] += g[out] * weight[tap];
                     dw[tap] += g[out] * x[in];
                   });
    Buffer input = upload(x, element), kernel = upload(weight, element);
    Buffer cotangent = upload(g, element);
    EXPECT_TRUE(
        isClose(kernels::conv(*device, {input, kernel, yShape,
                                        options.depthwise, options.dilation,
                                        options.padding, options.stride}),
                y));
    EXPECT_TRUE(isClose(
        kernels::convInputGrad(*device, {cotangent, kernel, xShape,
                                         options.depthwise, options.dilation,
                                         options.padding, options.stride}),
        dx));
    EXPECT_TRUE(isClose(
        kernels::convWeightGrad(*device, {input, cotangent, weightShape,
                                          options.depthwise, options.dilation,
                                          options.padding, options.stride}),
        dw));
  }

  int64_t draw(int64_t low, int64_t high) {
    return low + int64_t(random() % (high - low + 1));
  }

  void checkRandomGeometries() {
    for (int trial = 0; trial < 72; ++trial) {
      ConvSettings options;
      options.depthwise = trial % 2;
      int64_t channels = draw(1, 3);
      Shape x{draw(1, 2), channels}, weight{draw(1, 4), channels};
      if (options.depthwise)
        weight = {channels * draw(1, 2), 1};
      for (int axis = 0; axis < (trial % 3 ? 2 : 3); ++axis) {
        options.stride.push_back(draw(1, 3));
        options.padding.push_back(draw(0, 3));
        options.dilation.push_back(draw(1, 2));
        weight.push_back(draw(1, 3));
        int64_t span = options.dilation[axis] * (weight.back() - 1) + 1;
        x.push_back(std::max<int64_t>(1, span - 2 * options.padding[axis]) +
                    draw(0, 5));
      }
      check(x, weight, options, kFloats[trial / 2 % 2],
            trial < 48   ? 0
            : trial < 60 ? 1
                         : -1);
    }
  }

  /// Each of these replaces a random element of a random operand.
  std::vector<double> planted;
};

TEST_F(DenseConvTest, RandomGeometries) { checkRandomGeometries(); }

TEST_F(DenseConvTest, PaddingNeverMeetsInfinityOrNaN) {
  planted = {kInfinity};
  checkRandomGeometries();
  planted = {kNaN};
  checkRandomGeometries();
  planted = {kInfinity, -kInfinity, kInfinity, 0, kNaN, -kInfinity};
  checkRandomGeometries();
  check({3, 2, 21, 23}, {3, 2, 3, 3}, {{1, 1}, {1, 1}, {1, 1}}, SGRAD_F32);
  check({2, 3, 40, 37}, {6, 1, 3, 5}, {{2, 1}, {0, 0}, {1, 1}, true},
        SGRAD_F32);
}

TEST_F(DenseConvTest, SeveralTiles) {
  ConvSettings same{{1, 1}, {1, 1}, {1, 1}};
  check({3, 2, 21, 23}, {3, 2, 3, 3}, same, SGRAD_F32);
  check({2, 37, 4, 3}, {5, 37, 3, 3}, same, SGRAD_F64);
  check({9, 2, 7, 7}, {260, 2, 1, 1}, {{1, 1}, {0, 0}, {1, 1}}, SGRAD_F32);
  check({1, 2, 20, 19}, {2, 2, 18, 17}, same, SGRAD_F32);
  check({2, 3, 40, 37}, {6, 1, 3, 5}, {{2, 1}, {1, 2}, {1, 1}, true},
        SGRAD_F32);
}

TEST_F(DenseConvTest, EveryLayoutOfTheGrid) {
  ConvSettings same{{1, 1}, {1, 1}, {1, 1}}, plain{{1, 1}, {0, 0}, {1, 1}};
  check({19, 3, 4, 4}, {7, 3, 3, 3}, same, SGRAD_F32);
  check({9, 2, 5, 6}, {3, 2, 3, 3}, {{2, 2}, {1, 1}, {1, 1}}, SGRAD_F64);
  check({21, 3, 3, 3}, {5, 3, 3, 3}, plain, SGRAD_F32);
  check({3, 70, 12, 20}, {5, 70, 1, 1}, plain, SGRAD_F32);
  check({3, 5, 4, 4}, {9, 5, 1, 1}, plain, SGRAD_F64, /*extra=*/-1);
  check({2, 2, 4, 4}, {3, 2, 1, 1}, {{2, 2}, {2, 2}, {1, 1}}, SGRAD_F32);
  check({1, 2, 1, 3000}, {3, 2, 1, 5}, {{1, 1}, {0, 2}, {1, 1}}, SGRAD_F32);
}

TEST_F(DenseConvTest, TapsFarOutsideCostNothing) {
  constexpr int64_t kFar = 1 << 30;
  check({2, 2, 5, 5}, {3, 2, 3, 3}, {{1, 1}, {kFar, kFar}, {kFar, kFar}},
        SGRAD_F32);
  check({2, 2, 5, 5}, {3, 2, 1, 1}, {{3 * kFar, 1}, {kFar, 0}, {1, 1}},
        SGRAD_F32);
}

TEST_F(DenseConvTest, EmptySizes) {
  ConvSettings same{{1, 1}, {1, 1}, {1, 1}};
  check({0, 2, 4, 4}, {3, 2, 3, 3}, same, SGRAD_F32);
  check({2, 0, 4, 4}, {3, 0, 3, 3}, same, SGRAD_F32);
  check({2, 2, 4, 4}, {0, 2, 3, 3}, same, SGRAD_F32);
  check({2, 2, 0, 4}, {3, 2, 1, 1}, same, SGRAD_F32);
  check({2, 2, 4, 0}, {3, 2, 2, 2}, same, SGRAD_F32);
  same.depthwise = true;
  for (const Shape &x : listShapes(4, {0, 3}))
    check(x, {x[1], 1, 2, 2}, same, SGRAD_F32);
}

} // namespace
} // namespace sgrad::runtime::test
