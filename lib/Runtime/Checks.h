//===- Checks.h - Checks of operands that all devices share -----*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CHECKS_H
#define SPARSEGRAD_RUNTIME_CHECKS_H

#include "SparseGrad/Runtime/Kernel.h"

namespace sgrad::runtime {

/// The kernel behind `sgrad_rt.check_range`, which has no op of its own. It
/// gives the position of the first element that is NaN, or outside [low, high]
/// and unequal to `exempt`; or -1. It compares as f64.
struct FindOutsideArgs {
  static constexpr const char *kName = "check_range";
  using Result = int64_t;
  Buffer x;
  double low, high, exempt;
};

/// The kernel behind `sgrad_rt.recall`: whether two buffers of integers, of one
/// type and shape, hold the same ones.
struct AreIdenticalArgs {
  static constexpr const char *kName = "recall";
  using Result = bool;
  Buffer lhs, rhs;
};

/// The kernel behind `getOffsets`, for a pattern of `numRows` rows.
struct RowOffsetsArgs {
  static constexpr const char *kName = "row_offsets";
  using Result = Buffer;
  const Pattern &pattern;
  int64_t numRows;
};

inline void checkListSizes(const Shape &shape, int64_t count) {
  checkRank(shape);
  checkSizes(shape);
  checkNumEntries(count);
}

inline void checkCoordinateList(const Buffer &coordinates, const Shape &shape) {
  if (coordinates.getRank() != 2 ||
      coordinates.getSize(0) != int64_t(shape.size()))
    fail("coordinates must have a row for each of ", shape.size(),
         " sparse dimensions, but have shape ",
         formatShape(coordinates.getShape()));
  checkListSizes(shape, coordinates.getSize(1));
}

/// Gives the number of rows.
inline int64_t checkOffsetList(const Buffer &offsets, const Buffer &columns,
                               const Shape &shape) {
  if (shape.size() < 2)
    fail("row offsets need at least 2 sparse dimensions, but there are ",
         shape.size());
  checkListSizes(shape, columns.getNumElements());
  int64_t numRows = getNumElements(Shape(shape.begin(), shape.end() - 1));
  if (offsets.getNumElements() - 1 != numRows)
    fail(numRows, " rows need ", uint64_t(numRows) + 1,
         " row offsets, but there are ", offsets.getNumElements());
  return numRows;
}

inline void checkWindow(const SiteWindow &window) {
  constexpr int64_t kMaxTaps = 1 << 24;
  for (int dim = 0; dim < 3; ++dim) {
    for (int64_t value :
         {window.size[dim], window.stride[dim], window.dilation[dim]})
      if (value < 1 || value > kMaxEntries)
        fail("a window's size, stride and dilation must be between 1 and ",
             kMaxEntries, ", but got ", value);
    if (window.padding[dim] < 0 || window.padding[dim] > kMaxEntries)
      fail("a window's padding must be between 0 and ", kMaxEntries,
           ", but got ", window.padding[dim]);
    if (window.submanifold && window.size[dim] % 2 == 0)
      fail("a submanifold convolution needs an odd kernel size, but got ",
           window.size[dim]);
  }
  Shape size(window.size.begin(), window.size.end());
  if (getNumElements(size) > kMaxTaps)
    fail("a window has at most ", kMaxTaps, " taps, but this is ",
         formatShape(size));
}

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_CHECKS_H
