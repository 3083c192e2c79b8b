//===- Points.h - What both devices' searches agree on ----------*- C++ -*-===//
//
// A squared distance is summed one dimension after another, and each product is
// rounded. Both devices then find the same neighbours, and the distance to a
// box never exceeds that to a point in it.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_POINTS_H
#define SPARSEGRAD_RUNTIME_POINTS_H

#include "Shapes.h"
#include "SparseGrad/Runtime/Kernels/Points.h"
#include "SparseGrad/Runtime/Philox.h"

#include <cmath>
#include <limits>

namespace sgrad::runtime {

/// A point, or the best that a box might hold. The smaller is the nearer.
template <typename T>
struct Candidate {
  SGRAD_HOST_DEVICE bool operator<(const Candidate &other) const {
    return distance < other.distance ||
           (distance == other.distance && index < other.index);
  }

  /// Squared.
  T distance;
  int32_t index;
};

/// Above just those candidates that are nearer than `radius`.
template <typename T>
Candidate<T> getBound(double radius) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  double square = radius * radius;
  if (square > std::numeric_limits<T>::max())
    return {kInfinity, std::isinf(radius) ? INT32_MAX : -1};
  auto bound = T(square);
  bool isLow = bound < square || (bound == 0 && radius > 0);
  return {isLow ? std::nextafter(bound, kInfinity) : bound, -1};
}

inline void checkNumPoints(int64_t count) {
  if (count >= INT32_MAX)
    fail("a search takes fewer than ", INT32_MAX, " points, but this has ",
         count);
}

/// A product such as 0.1 * 30 must not be rounded up for its last bit.
SGRAD_HOST_DEVICE inline int64_t countSamples(double ratio, int64_t points) {
  return int64_t(ceil(ratio * double(points) * (1 - 1e-15)));
}

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_POINTS_H
