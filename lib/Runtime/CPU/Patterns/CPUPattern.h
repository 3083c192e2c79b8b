//===- CPUPattern.h - A pattern in host memory ------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_PATTERNS_CPUPATTERN_H
#define SPARSEGRAD_RUNTIME_CPU_PATTERNS_CPUPATTERN_H

#include "CPU/Device/CPUDevice.h"

namespace sgrad::runtime::cpu {

/// A list of coordinates, as one array per level.
using Levels = std::vector<Array<int64_t>>;

class CPUPattern final : public Pattern {
public:
  /// `levels` must be canonical.
  CPUPattern(Shape shape, int64_t numEntries, Levels levels)
      : Pattern(DeviceKind::CPU, std::move(shape), numEntries),
        levels(std::move(levels)) {}

private:
  friend const Levels &getLevels(CPUDevice &device, const Pattern &pattern);
  friend bool isCompressed(const Pattern &pattern);

  /// Empty if the pattern was made of compressed rows.
  const Levels levels;
};

const Levels &getLevels(CPUDevice &device, const Pattern &pattern);

/// Whether `pattern` was made of compressed rows.
bool isCompressed(const Pattern &pattern);

/// Orders entry `i` of `lhs` against entry `j` of `rhs`: -1, 0 or 1.
inline int compareEntries(const Levels &lhs, int64_t i, const Levels &rhs,
                          int64_t j) {
  for (size_t level = 0; level < lhs.size(); ++level)
    if (lhs[level][i] != rhs[level][j])
      return lhs[level][i] < rhs[level][j] ? -1 : 1;
  return 0;
}

/// The coordinates of row-major positions within `shape`. It reuses their
/// array.
Levels unravel(CPUDevice &device, Array<int64_t> positions, const Shape &shape);

/// Replaces `levels`, `count` coordinates within `shape`, by copies that are
/// stably sorted by the first `numKeys` levels. Returns where each came from.
Array<int32_t> sortEntries(CPUDevice &device, Levels &levels,
                           const Shape &shape, int64_t count, size_t numKeys);

/// The pattern of the entries `sources` of `levels`, which must be canonical.
PatternRef pickEntries(CPUDevice &device, const Levels &levels,
                       const Shape &shape, const Array<int64_t> &sources);

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_PATTERNS_CPUPATTERN_H
