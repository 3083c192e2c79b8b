//===- CopyColumns.cpp - Checking and copying a CSR matrix's columns ------===//
//
// The loops are plain. They are compiled for each instruction set because the
// baseline's vectors compare neither unsigned nor 64-bit integers.
//
//===----------------------------------------------------------------------===//

#include "CompressedRows.h"

#include <atomic>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Patterns/CopyColumns.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

template <typename Index>
static bool copyRowsOf(const Index *HWY_RESTRICT columns,
                       const CompressedRows &matrix, int64_t begin,
                       int64_t end) {
  using Unsigned = std::make_unsigned_t<Index>;
  const int32_t *offsets = matrix.offsets.data();
  int32_t *HWY_RESTRICT copy = matrix.columns.data();
  const int64_t first = offsets[begin], last = offsets[end];
  if (first == last)
    return true;
  auto largest = Unsigned(columns[first]);
  copy[first] = int32_t(columns[first]);
  int32_t falls = 0;
  for (int64_t i = first + 1; i < last; ++i) {
    largest = std::max(largest, Unsigned(columns[i]));
    falls += int32_t(columns[i]) <= int32_t(columns[i - 1]);
    copy[i] = int32_t(columns[i]);
  }
  // The columns may fall where a row starts.
  for (int64_t row = begin + 1; row < end; ++row)
    if (int64_t i = offsets[row]; i > first && i < offsets[row + 1])
      falls -= copy[i] <= copy[i - 1];
  return largest < Unsigned(matrix.numColumns) && !falls;
}

static bool copyRows(const Buffer &columns, const CompressedRows &matrix,
                     int64_t begin, int64_t end) {
  return dispatchIndex(columns.getElement(), [&](auto zero) {
    return copyRowsOf(columns.getData<decltype(zero)>(), matrix, begin, end);
  });
}

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(copyRows);

bool copyColumns(CPUDevice &device, const Buffer &columns,
                 const CompressedRows &matrix) {
  std::atomic<bool> isCanonical(true);
  parallelForRows(device, matrix, 2, [&](int64_t begin, int64_t end) {
    if (!HWY_DYNAMIC_DISPATCH(copyRows)(columns, matrix, begin, end))
      isCanonical = false;
  });
  return isCanonical;
}

} // namespace sgrad::runtime::cpu
#endif
