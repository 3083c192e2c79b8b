//===- RowOffsets.cpp - Where a pattern's rows start ----------------------===//

#include "CPUPattern.h"
#include "Checks.h"

#include <numeric>

namespace sgrad::runtime::cpu {

static Buffer getRowOffsets(CPUDevice &device, const RowOffsetsArgs &args) {
  const Levels &levels = getLevels(device, args.pattern);
  const Shape &shape = args.pattern.getShape();
  Array<int64_t> offsets(device.allocateZeros(SGRAD_I64, {args.numRows + 1}));
  for (int64_t entry = 0; entry < args.pattern.getNumEntries(); ++entry) {
    int64_t row = 0;
    for (size_t level = 0; level + 1 < shape.size(); ++level)
      row = row * shape[level] + levels[level][entry];
    ++offsets[row + 1];
  }
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  return offsets.getBuffer();
}

static const RegisterKernels<getRowOffsets> registration;

} // namespace sgrad::runtime::cpu
