//===- Array.h - A buffer with a static element type ------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_CPU_DEVICE_ARRAY_H
#define SPARSEGRAD_RUNTIME_CPU_DEVICE_ARRAY_H

#include "SparseGrad/Runtime/Buffer.h"

namespace sgrad::runtime::cpu {

/// A vector of plain data in a device's memory. Copies share the storage.
template <typename T>
class Array {
public:
  Array() = default;
  explicit Array(Buffer storage)
      : buffer(std::move(storage)), count(buffer.getBytes() / sizeof(T)) {}

  explicit operator bool() const { return bool(buffer); }
  /// Has `T`'s element type if `T` is a number.
  const Buffer &getBuffer() const { return buffer; }
  int64_t size() const { return count; }
  T *data() const { return buffer.getData<T>(); }
  T *begin() const { return data(); }
  T *end() const { return data() + count; }
  T &operator[](int64_t index) const { return data()[index]; }

private:
  Buffer buffer;
  int64_t count = 0;
};

inline int64_t divideCeil(int64_t value, int64_t divisor) {
  return value / divisor + (value % divisor > 0);
}

} // namespace sgrad::runtime::cpu

#endif // SPARSEGRAD_RUNTIME_CPU_DEVICE_ARRAY_H
