//===- Object.h - Reference counting ----------------------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_OBJECT_H
#define SPARSEGRAD_RUNTIME_OBJECT_H

#include "SparseGrad/Runtime/Types.h"

#include <atomic>
#include <utility>

/// The count is intrusive so that generated code needs only one pointer.
struct SgradObject {
  SgradObject() = default;
  SgradObject(const SgradObject &) = delete;
  SgradObject &operator=(const SgradObject &) = delete;
  virtual ~SgradObject() = default;

  void retain() const { references.fetch_add(1, std::memory_order_relaxed); }
  void release() const {
    if (references.fetch_sub(1, std::memory_order_acq_rel) == 1)
      delete this;
  }
  bool hasOneReference() const { return references.load() == 1; }

private:
  mutable std::atomic<int64_t> references{0};
};

namespace sgrad::runtime {

using Object = SgradObject;

/// Holds one reference to an object.
template <typename T>
class Ref {
public:
  Ref() = default;
  Ref(T *object) : object(object) {
    if (object)
      object->retain();
  }
  Ref(const Ref &other) : Ref(other.object) {}
  template <typename U>
  Ref(const Ref<U> &other) : Ref(other.get()) {}
  Ref(Ref &&other) noexcept : object(std::exchange(other.object, nullptr)) {}
  Ref &operator=(Ref other) noexcept {
    std::swap(object, other.object);
    return *this;
  }
  ~Ref() {
    if (object)
      object->release();
  }

  T *get() const { return object; }
  T *operator->() const { return object; }
  T &operator*() const { return *object; }
  explicit operator bool() const { return object; }

private:
  T *object = nullptr;
};

template <typename T, typename... Args>
Ref<T> makeRef(Args &&...args) {
  return Ref<T>(new T(std::forward<Args>(args)...));
}

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_OBJECT_H
