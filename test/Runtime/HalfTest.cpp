//===- HalfTest.cpp - The half types, and products of them ----------------===//

#include "DeviceTest.h"
#include "SparseGrad/Runtime/Interop.h"
#include "SparseGrad/Runtime/Kernels/Product.h"

#include <cmath>

namespace sgrad::runtime::test {
namespace {

/// Each number comes back, and each midpoint goes to its even neighbour.
template <typename T>
void checkConversions(uint16_t infinity) {
  auto make = [](int bits) { return detail::castBits<T>(uint16_t(bits)); };
  for (int bits = 0; bits < infinity; ++bits) {
    float value = make(bits);
    double next = bits + 1 < infinity ? float(make(bits + 1))
                                      : 2.0 * value - float(make(bits - 1));
    auto middle = float((value + next) / 2);
    ASSERT_EQ(T(value).bits, bits);
    ASSERT_EQ(T(-value).bits, bits | 0x8000);
    ASSERT_EQ(T(middle).bits, bits + bits % 2);
    ASSERT_EQ(T(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(T(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(float(T(1.0F)), 1.0F);
  EXPECT_EQ(float(make(T(1.0F).bits + 1)), 1 + T::kEpsilon);
  EXPECT_EQ(float(T(-INFINITY)), -INFINITY);
  EXPECT_TRUE(std::isnan(float(T(detail::castBits<float>(0x7F800001)))));
  EXPECT_TRUE(std::isnan(float(T(detail::castBits<float>(0xFFFFFFFF)))));
}

TEST(HalfTypeTest, RoundsToTheNearestEven) {
  checkConversions<Float16>(0x7C00);
  checkConversions<BFloat16>(0x7F80);
}

class HalfTest : public DeviceTest {
protected:
  /// Beside the f64 kernels, on the same numbers.
  void check(const Shape &shape, const Entries &entries, const Shape &row,
             bool equalValues = false) {
    SCOPED_TRACE(formatShape(shape) + " by " + formatShape(row));
    PatternRef pattern = makePattern(entries, shape);
    Dense values = randomHalves(
        concat({int64_t(entries.size())}, {row.begin(), row.end() - 1}));
    for (int64_t i = 0; equalValues && i < values.size(); ++i)
      values[i] = -0.375;
    Dense x = randomHalves(concat({shape[1]}, row));
    Dense y = randomHalves(concat({shape[0]}, row));
    Dense bias = randomDense({row.back()});
    if (x.size() > 40) {
      x[7] = kInfinity;
      x[40] = kNaN;
    }
    auto compute = [&](SgradElement element) {
      auto put = [&](const Dense &dense) { return upload(dense, element); };
      SpmmArgs plain{*pattern, put(values), put(x)};
      SpmmArgs flipped{*pattern, put(values), put(y), {}, /*transposed=*/true};
      SpmmArgs fused = plain;
      fused.addend = upload(bias, getAccumulatorElement(element));
      fused.alpha = 0.3;
      SddmmArgs sampled{*pattern, put(y), put(x), /*alpha=*/0.7};
      fused.relu = fused.widens = sampled.widens = true;
      return std::vector{
          kernels::spmm(*device, plain), kernels::spmm(*device, flipped),
          kernels::spmm(*device, fused), kernels::sddmm(*device, sampled)};
    };
    std::vector<Buffer> expected = compute(SGRAD_F64);
    for (SgradElement element : kHalves) {
      std::vector<Buffer> found = compute(element);
      for (size_t i = 0; i < found.size(); ++i) {
        EXPECT_EQ(found[i].getElement(), i < 2 ? element : SGRAD_F32);
        EXPECT_TRUE(isClose(found[i], download(expected[i]))) << i;
      }
    }
  }
};

TEST_F(HalfTest, Widths) {
  Entries entries = randomEntries({23, 17}, 110);
  for (int64_t width : {0, 1, 3, 8, 9, 24, 33, 64, 77, 128, 256, 300})
    check({23, 17}, entries, {width});
  check({23, 17}, entries, {3, 40});
  for (const Shape &shape : listShapes(2))
    for (int64_t width : {1, 8})
      check(shape, {}, {width});
}

TEST_F(HalfTest, LongRowsDoNotDrift) {
  for (int64_t width : {1, 72})
    check({7, 2500}, randomEntriesWithHubs({7, 2500}, 300), {width});
}

TEST_F(HalfTest, Blocks) {
  for (int64_t height : {2, 4, 8, 16, 32})
    for (int64_t width : {1, 20, 72})
      check({64, 300}, randomBlocks({64, 300}, height, 90), {width});
}

TEST_F(HalfTest, ProductsLargeEnoughToBeTuned) {
  for (bool equalValues : {false, true}) {
    check({90, 300}, randomEntries({90, 300}, 4500), {256}, equalValues);
    check({64, 300}, randomBlocks({64, 300}, 4, 1200), {256}, equalValues);
  }
}

/// Half of these products are ties, and the largest overflow.
TEST_F(HalfTest, ProductsRoundToTheNearestEven) {
  std::vector<double> factors, expected;
  for (double scale : {1.0, -1.0, 0x1p127, -0x1p127})
    for (int i = 128; i < 256; ++i)
      factors.push_back(scale * i / 128);
  const auto width = int64_t(factors.size());
  Entries entries;
  // With more rows, they form a block.
  for (int64_t rows = 1; rows <= 4; ++rows) {
    entries.push_back({rows - 1, 0});
    for (double factor : factors)
      expected.push_back(BFloat16(1.5F * float(factor)));
    PatternRef pattern = makePattern(entries, {rows, 1});
    Dense values({rows}, std::vector<double>(rows, 1.5));
    Buffer found = kernels::spmm(
        *device, {*pattern, upload(values, SGRAD_BF16),
                  upload(Dense({1, width}, factors), SGRAD_BF16)});
    EXPECT_EQ(download(found).data, expected);
  }
}

TEST_F(HalfTest, DuplicatesAreSummedBeforeRounding) {
  Dense ones({3000}, std::vector<double>(3000, 1));
  for (SgradElement element : kHalves)
    EXPECT_TRUE(isClose(makeCoo(*device, {1},
                                uploadIndices(Shape(3000)).reshape({1, 3000}),
                                upload(ones, element))
                            .values,
                        Dense({1}, {3000})));
}

TEST_F(HalfTest, AnEpilogueNeedsAWideResult) {
  PatternRef pattern = makePattern({{0, 0}}, {1, 1});
  SpmmArgs args{*pattern, upload(Dense({1}, {1}), SGRAD_F16),
                upload(Dense({1, 1}, {1}), SGRAD_F16)};
  args.relu = true;
  EXPECT_EQ(getError([&] { kernels::spmm(*device, args); }),
            "on f16, this 'spmm' needs 'widens'");
}

} // namespace
} // namespace sgrad::runtime::test
