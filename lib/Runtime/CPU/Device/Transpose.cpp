//===- Transpose.cpp - Transposing a dense matrix -------------------------===//

#include "Transpose.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "CPU/Device/Transpose.cpp"
#include <hwy/foreach_target.h>

#include "Simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sgrad::runtime::cpu::HWY_NAMESPACE {

/// The rows [top, bottom) and columns [left, right) of `from`.
template <typename T>
static void transposePartOf(const T *from, int64_t rows, int64_t columns,
                            int64_t top, int64_t bottom, int64_t left,
                            int64_t right, T *to) {
  constexpr int64_t lanes = kLanes<hn::ScalableTag<T>>;
  for (int64_t i = top; i < bottom; i += lanes)
    for (int64_t j = left; j < right; j += lanes)
      transposeTile(from + i * columns + j, columns,
                    std::min(lanes, bottom - i), std::min(lanes, right - j),
                    to + j * rows + i, rows);
}

static void transposePart(const void *from, int64_t rows, int64_t columns,
                          int64_t bytes, int64_t top, int64_t bottom,
                          int64_t left, int64_t right, void *to) {
  dispatchFloat(bytes == 4 ? SGRAD_F32 : SGRAD_F64, [&](auto zero) {
    using T = decltype(zero);
    transposePartOf(static_cast<const T *>(from), rows, columns, top, bottom,
                    left, right, static_cast<T *>(to));
  });
}

} // namespace sgrad::runtime::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sgrad::runtime::cpu {

HWY_EXPORT(transposePart);

void transposeMatrix(CPUDevice &device, const void *from, int64_t rows,
                     int64_t columns, int64_t bytes, void *to) {
  // A task takes all of the shorter side, and reads and writes whole lines.
  constexpr int64_t kSide = 64;
  int64_t height = rows > columns ? kSide : rows;
  int64_t width = rows > columns ? columns : 4 * kSide;
  if (!rows || !columns)
    return;
  int64_t across = divideCeil(columns, width);
  device.forEach(divideCeil(rows, height) * across, double(height) * width,
                 [&](int64_t task) {
                   int64_t top = task / across * height;
                   int64_t left = task % across * width;
                   HWY_DYNAMIC_DISPATCH(transposePart)(
                       from, rows, columns, bytes, top,
                       std::min(rows, top + height), left,
                       std::min(columns, left + width), to);
                 });
}

} // namespace sgrad::runtime::cpu
#endif
