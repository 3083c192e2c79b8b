//===- DeviceTest.h - A fixture for tests of any device ---------*- C++ -*-===//
//
// The suites in this folder name no device, and are linked
// once for each device. Their references are plain loops in double precision.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_TEST_RUNTIME_DEVICETEST_H
#define SPARSEGRAD_TEST_RUNTIME_DEVICETEST_H

#include "SparseGrad/Runtime/Tensor.h"

#include <functional>
#include <gtest/gtest.h>
#include <random>

namespace sgrad::runtime::test {

/// Each test program defines this, and sets `options.kind` itself.
Ref<Device> openTestDevice(DeviceOptions options = {});

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr SgradElement kFloats[] = {SGRAD_F32, SGRAD_F64};
constexpr SgradElement kHalves[] = {SGRAD_F16, SGRAD_BF16};

/// A dense array on the host.
struct Dense {
  Dense(Shape shape, std::vector<double> data)
      : shape(std::move(shape)), data(std::move(data)) {}
  /// Zeros.
  explicit Dense(const Shape &shape)
      : shape(shape), data(getNumElements(shape)) {}

  double &operator[](int64_t i) { return data[i]; }
  double operator[](int64_t i) const { return data[i]; }
  int64_t size() const { return int64_t(data.size()); }

  Shape shape;
  std::vector<double> data;
};

/// A list of coordinates.
using Entries = std::vector<Shape>;

/// The scalars of `attention` and of its gradient.
struct AttentionSettings {
  bool additive = false;
  double scale = 1, negativeSlope = 1, dropout = 0;
  int64_t seed = 0;
};

/// The attributes of `conv` and of its gradients.
struct ConvSettings {
  Shape stride, padding, dilation;
  bool depthwise = false;

  /// With an output for each window of x.
  Shape getOutputShape(const Shape &x, const Shape &weight) const;
};

Ref<const Rulebook> findRulebook(Device &device, const Pattern &sites,
                                 const SiteWindow &window);

/// Every list of `rank` elements of `sizes`.
std::vector<Shape> listShapes(int rank, const Shape &sizes = {0, 1, 3});
/// `lhs`, then `rhs`.
Shape concat(Shape lhs, const Shape &rhs);
/// The message of the `Error` that `fn` throws.
std::string getError(const std::function<void()> &fn);

class DeviceTest : public testing::Test {
protected:
  /// These give null data if they are empty, and end at a guard page.
  Buffer upload(const Dense &dense, SgradElement element);
  Buffer uploadIndices(const Shape &indices, SgradElement element = SGRAD_I64);
  Dense download(const Buffer &buffer);
  Shape downloadIndices(const Buffer &buffer);

  /// In [-1, 1], and exact in f32.
  Dense randomDense(const Shape &shape);
  /// In [-1, 1], and exact in both half types.
  Dense randomHalves(const Shape &shape);
  /// Canonical; at most `count`.
  Entries randomEntries(const Shape &shape, int64_t count);
  /// As `randomEntries`, with a full row and a full column too.
  Entries randomEntriesWithHubs(const Shape &shape, int64_t count);
  /// A matrix in which each `height` rows share at most `count` columns.
  Entries randomBlocks(const Shape &shape, int64_t height, int64_t count);

  Coalesced coalesce(const Entries &entries, const Shape &shape,
                     SgradElement element = SGRAD_I64);
  PatternRef makePattern(const Entries &entries, const Shape &shape) {
    return coalesce(entries, shape).pattern;
  }
  Entries getEntries(const Pattern &pattern);

  /// Allows rounding in `actual`'s element type, relative to the largest finite
  /// expected value; for a half type, that of f32 and one of its own.
  /// Infinities and NaNs must match.
  testing::AssertionResult isClose(const Buffer &actual, const Dense &expected);

  Ref<Device> device = openTestDevice();
  std::mt19937_64 random;
};

} // namespace sgrad::runtime::test

#endif // SPARSEGRAD_TEST_RUNTIME_DEVICETEST_H
