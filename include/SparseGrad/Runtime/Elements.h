//===- Elements.h - The table of element types ------------------*- C++ -*-===//
//
// Code that depends on the element type reads this table, or switches over
// `SgradElement` or `ElementKind` without a default. A new type then either
// works or stops the build; it is never taken for another.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_ELEMENTS_H
#define SPARSEGRAD_RUNTIME_ELEMENTS_H

#include "SparseGrad/Runtime/Error.h"
#include "SparseGrad/Runtime/Half.h"
#include "SparseGrad/Runtime/Types.h"

#include <type_traits>

/// Calls `X(enumerator, C++ type, name in MLIR, kind)` for each element type.
#define SGRAD_FOR_EACH_ELEMENT(X)                                              \
  X(SGRAD_I1, bool, "i1", Boolean)                                             \
  X(SGRAD_I8, int8_t, "i8", Integer)                                           \
  X(SGRAD_I16, int16_t, "i16", Integer)                                        \
  X(SGRAD_I32, int32_t, "i32", Integer)                                        \
  X(SGRAD_I64, int64_t, "i64", Integer)                                        \
  X(SGRAD_F32, float, "f32", Float)                                            \
  X(SGRAD_F64, double, "f64", Float)                                           \
  X(SGRAD_F16, ::sgrad::runtime::Float16, "f16", Float)                        \
  X(SGRAD_BF16, ::sgrad::runtime::BFloat16, "bf16", Float)

namespace sgrad::runtime {

enum class ElementKind { Boolean, Integer, Float };

struct ElementInfo {
  SgradElement element;
  const char *name;
  ElementKind kind;
  int64_t bytes;
};

/// Indexed by `SgradElement`.
inline constexpr ElementInfo kElements[] = {
#define SGRAD_ROW(element, Type, name, kind)                                   \
  {element, name, ElementKind::kind, sizeof(Type)},
    SGRAD_FOR_EACH_ELEMENT(SGRAD_ROW)
#undef SGRAD_ROW
};

/// Fails if `element` is no enumerator.
const ElementInfo &getElementInfo(SgradElement element);
int64_t getElementBytes(SgradElement element);
/// As MLIR spells it: "f32".
const char *getElementName(SgradElement element);

template <typename T>
constexpr SgradElement getElement() {
  // Unsigned integers, and other spellings, are stored as the signed ones.
  using Plain = std::remove_cv_t<T>;
  constexpr bool isInteger =
      std::is_enum_v<Plain> ||
      (std::is_integral_v<Plain> && !std::is_same_v<Plain, bool>);
#define SGRAD_TRY(element, Type, name, kind)                                   \
  if constexpr (std::is_same_v<Plain, Type> ||                                 \
                (isInteger && ElementKind::kind == ElementKind::Integer &&     \
                 sizeof(T) == sizeof(Type)))                                   \
    return element;                                                            \
  else
  SGRAD_FOR_EACH_ELEMENT(SGRAD_TRY)
#undef SGRAD_TRY
  static_assert(!std::is_same_v<T, T>, "this is not an element type");
}

/// Calls `fn` with a zero of the type `element`.
template <typename Fn>
decltype(auto) dispatchElement(SgradElement element, Fn &&fn) {
  switch (element) {
#define SGRAD_CASE(element, Type, name, kind)                                  \
  case element:                                                                \
    return fn(Type());
    SGRAD_FOR_EACH_ELEMENT(SGRAD_CASE)
#undef SGRAD_CASE
  }
  fail("the element type ", int(element), " is unknown");
}

/// Calls `fn` with a zero of `element`, a type that arithmetic is done in.
template <typename Fn>
decltype(auto) dispatchFloat(SgradElement element, Fn &&fn) {
  if (element == SGRAD_F32)
    return fn(float());
  if (element != SGRAD_F64)
    fail("expected f32 or f64 elements, but got ", getElementName(element));
  return fn(double());
}

/// As `dispatchFloat`, for the half types too.
template <typename Fn>
decltype(auto) dispatchAnyFloat(SgradElement element, Fn &&fn) {
  switch (element) {
#define SGRAD_CASE(element, Type, name, kind)                                  \
  case element:                                                                \
    if constexpr (ElementKind::kind == ElementKind::Float)                     \
      return fn(Type());                                                       \
    break;
    SGRAD_FOR_EACH_ELEMENT(SGRAD_CASE)
#undef SGRAD_CASE
  }
  fail("expected floating-point elements, but got ", getElementName(element));
}

constexpr bool isHalf(SgradElement element) {
  return element == SGRAD_F16 || element == SGRAD_BF16;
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

/// A floating-point type without a specialisation does not compile.
template <typename Storage>
struct FloatTraits;
template <>
struct FloatTraits<float> {
  using Accumulator = float;
};
template <>
struct FloatTraits<double> {
  using Accumulator = double;
};
template <>
struct FloatTraits<Float16> : FloatTraits<float> {};
template <>
struct FloatTraits<BFloat16> : FloatTraits<float> {};

/// The type in which a kernel multiplies and adds elements of type `Storage`,
/// and keeps partial sums. It rounds to `Storage` when it writes a result. Sums
/// of unbounded length are cut up, and their parts added in double.
template <typename Storage>
using Accumulator = typename FloatTraits<Storage>::Accumulator;

inline SgradElement getAccumulatorElement(SgradElement storage) {
  return dispatchAnyFloat(storage, [](auto zero) {
    return getElement<Accumulator<decltype(zero)>>();
  });
}

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_ELEMENTS_H
