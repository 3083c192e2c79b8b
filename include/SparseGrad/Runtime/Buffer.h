//===- Buffer.h - A dense array that owns its storage -----------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_BUFFER_H
#define SPARSEGRAD_RUNTIME_BUFFER_H

#include "SparseGrad/Assert.h"
#include "SparseGrad/Runtime/Elements.h"
#include "SparseGrad/Runtime/Object.h"

#include <string>
#include <vector>

namespace sgrad::runtime {

using Shape = std::vector<int64_t>;

/// Fails if `shape` has more than `SGRAD_MAX_RANK` sizes.
void checkRank(const Shape &shape);
/// Fails on a negative size.
void checkSizes(const Shape &shape);
/// The product of `shape`. Fails on a negative size or an overflow.
int64_t getNumElements(const Shape &shape);
/// As MLIR spells it: "3x?x4", or "scalar" at rank 0.
std::string formatShape(const Shape &shape);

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
    SGRAD_ASSERT(-view.rank <= dim && dim < view.rank && "no such dimension");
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
