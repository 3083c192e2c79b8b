//===- Buffer.h - A dense array that owns its storage -----------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_BUFFER_H
#define SPARSEGRAD_RUNTIME_BUFFER_H

#include "SparseGrad/Runtime/Error.h"
#include "SparseGrad/Runtime/Object.h"

#include <string>
#include <type_traits>
#include <vector>

namespace sgrad::runtime {

using Shape = std::vector<int64_t>;

/// Fails if `shape` has more than `SGRAD_MAX_RANK` sizes.
void checkRank(const Shape &shape);
/// Fails on a negative size.
void checkSizes(const Shape &shape);
/// The product of `shape`. Fails on a negative size or an overflow.
int64_t getNumElements(const Shape &shape);
int64_t getElementBytes(SgradElement element);
/// As MLIR spells it: "f32".
const char *getElementName(SgradElement element);
/// As MLIR spells it: "3x?x4", or "scalar" at rank 0.
std::string formatShape(const Shape &shape);

template <typename T>
constexpr SgradElement getElement() {
  if constexpr (std::is_same_v<T, bool>)
    return SGRAD_I1;
  else if constexpr (std::is_floating_point_v<T>)
    return sizeof(T) == 4 ? SGRAD_F32 : SGRAD_F64;
  else if constexpr (sizeof(T) <= 2)
    return sizeof(T) == 1 ? SGRAD_I8 : SGRAD_I16;
  else
    return sizeof(T) == 4 ? SGRAD_I32 : SGRAD_I64;
}

/// Calls `fn` with a zero of the floating-point type `element`.
template <typename Fn>
decltype(auto) dispatchFloat(SgradElement element, Fn &&fn) {
  if (element == SGRAD_F32)
    return fn(float());
  if (element != SGRAD_F64)
    fail("expected f32 or f64 elements, but got ", getElementName(element));
  return fn(double());
}

/// Calls `fn` with a zero of the index type `element`.
template <typename Fn>
decltype(auto) dispatchIndex(SgradElement element, Fn &&fn) {
  if (element == SGRAD_I32)
    return fn(int32_t());
  if (element != SGRAD_I64)
    fail("expected i32 or i64 indices, but got ", getElementName(element));
  return fn(int64_t());
}

/// Calls `fn` with a zero of the type `element`.
template <typename Fn>
decltype(auto) dispatchElement(SgradElement element, Fn &&fn) {
  switch (element) {
  case SGRAD_I1:
    return fn(bool());
  case SGRAD_I8:
    return fn(int8_t());
  case SGRAD_I16:
    return fn(int16_t());
  case SGRAD_I32:
  case SGRAD_I64:
    return dispatchIndex(element, fn);
  default:
    return dispatchFloat(element, fn);
  }
}

/// Copies share the storage. A default buffer stands for an absent operand.
/// Data from outside is aligned to its element only, and has no padding.
class Buffer {
public:
  Buffer() = default;
  /// Shares `view`, or is absent if that is null.
  explicit Buffer(const SgradBuffer *view);
  /// With a null `owner`, the caller keeps `data` alive.
  Buffer(Ref<Object> owner, void *data, SgradElement element,
         const Shape &shape);

  explicit operator bool() const { return view.rank >= 0; }
  const SgradBuffer &getView() const { return view; }
  SgradElement getElement() const { return view.element; }
  int getRank() const { return view.rank; }
  /// A negative `dim` counts from the end.
  int64_t getSize(int dim) const {
    return view.shape[dim < 0 ? dim + view.rank : dim];
  }
  Shape getShape() const { return {view.shape, view.shape + view.rank}; }
  /// The product of the sizes of dimensions [begin, end).
  int64_t getNumElements(int begin, int end) const;
  int64_t getNumElements() const { return getNumElements(0, view.rank); }
  int64_t getBytes() const {
    return getNumElements() * getElementBytes(view.element);
  }
  template <typename T = void>
  T *getData() const {
    return static_cast<T *>(view.data);
  }
  Buffer reshape(const Shape &shape) const {
    return {owner, view.data, view.element, shape};
  }

private:
  Ref<Object> owner;
  SgradBuffer view{nullptr, nullptr, SGRAD_F32, -1, {}};
};

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_BUFFER_H
