//===- Half.h - The 16-bit floating-point types -----------------*- C++ -*-===//
//
// These only store numbers. They convert to `float` for any arithmetic, and
// round to the nearest, with ties to even, when they are made from one.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_HALF_H
#define SPARSEGRAD_RUNTIME_HALF_H

#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#define SGRAD_ANY_DEVICE __host__ __device__
#else
#define SGRAD_ANY_DEVICE
#endif

namespace sgrad::runtime {

namespace detail {
template <typename To, typename From>
SGRAD_ANY_DEVICE To castBits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}
} // namespace detail

/// MLIR's `bf16`: the upper half of a `float`.
struct BFloat16 {
  static constexpr float kEpsilon = 0x1p-7F;

  BFloat16() = default;
  SGRAD_ANY_DEVICE BFloat16(float value) {
    auto wide = detail::castBits<uint32_t>(value);
    bool isNaN = (wide & 0x7FFFFFFF) > 0x7F800000;
    bits = isNaN ? 0x7FC0 : uint16_t((wide + 0x7FFF + (wide >> 16 & 1)) >> 16);
  }
  SGRAD_ANY_DEVICE operator float() const {
    return detail::castBits<float>(uint32_t(bits) << 16);
  }

  uint16_t bits;
};

/// MLIR's `f16`: IEEE 754's binary16.
struct Float16 {
  static constexpr float kEpsilon = 0x1p-10F;

  Float16() = default;
#ifdef __CUDA_ARCH__
  SGRAD_ANY_DEVICE Float16(float value) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  }
  SGRAD_ANY_DEVICE operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
#else
  SGRAD_ANY_DEVICE Float16(float value) {
    auto wide = detail::castBits<uint32_t>(value);
    uint32_t size = wide & 0x7FFFFFFF, narrow = 0;
    if (size >= 0x47800000) {
      narrow = size > 0x7F800000 ? 0x7E00 : 0x7C00;
    } else if (size >= 0x38800000) {
      narrow = (size - kBiasChange + 0xFFF + (size >> 13 & 1)) >> 13;
    } else {
      // Beside 0.5, a float has the spacing of the subnormal numbers.
      float sum = detail::castBits<float>(size) + 0.5F;
      narrow = detail::castBits<uint32_t>(sum) & 0x7FF;
    }
    bits = uint16_t((wide >> 16 & 0x8000) | narrow);
  }
  SGRAD_ANY_DEVICE operator float() const {
    uint32_t size = bits & 0x7FFF;
    float value =
        size < 0x400
            ? float(size) * 0x1p-24F
            : detail::castBits<float>((size << 13) +
                                      (size < 0x7C00 ? 1 : 2) * kBiasChange);
    return bits & 0x8000 ? -value : value;
  }
#endif

  uint16_t bits;

private:
  static constexpr uint32_t kBiasChange = (127 - 15) << 23;
};

template <typename T>
constexpr bool kIsHalf =
    std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_HALF_H
