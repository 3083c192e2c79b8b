//===- ABI.h - How generated code calls the runtime -------------*- C++ -*-===//
//
// Internal: code must run with the runtime of the release that compiled it.
//
// The op `sgrad_rt.NAME` calls
//
//     void sgrad_rt_NAME(Context *, SgradBuffer *boxes, int64_t numOperands,
//     ...)
//
// `boxes` holds the operands and then room for the results. The element type of
// a result buffer is filled in already, and each result comes with a reference.
// The op's attributes follow in alphabetical order: an integer or a boolean as
// an int64_t, a float as a double, and the others by address.
//
// A failure is an `Error`, which unwinds through the generated code.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_ABI_H
#define SPARSEGRAD_RUNTIME_ABI_H

#include "Context.h"

#include <chrono>
#include <cstring>

namespace sgrad::runtime {

/// A list attribute: its length, then its elements.
using List = const int64_t *;

inline Shape toShape(List list) { return {list + 1, list + 1 + list[0]}; }

/// Adds the time and the memory of its own lifetime to the current site's cost.
class CostScope {
public:
  explicit CostScope(Context &context) : context(context) {
    context.poll();
    if (context.options.profile)
      begin();
  }
  CostScope(const CostScope &) = delete;
  CostScope &operator=(const CostScope &) = delete;
  // Waiting for a device can fail.
  ~CostScope() noexcept(false) {
    if (context.options.profile && std::uncaught_exceptions() == 0)
      end();
  }

private:
  void begin();
  void end();

  Context &context;
  std::chrono::steady_clock::time_point start;
  int64_t allocated = 0;
};

template <typename T>
T readScalar(const SgradBuffer &box) {
  T value;
  std::memcpy(&value, box.shape, sizeof(T));
  return value;
}

/// The operands and the results of one call.
class Frame {
public:
  Frame(Context *context, SgradBuffer *boxes, int64_t numOperands)
      : context(*context), device(context->device), boxes(boxes),
        numOperands(numOperands), next(boxes + numOperands) {}

  int64_t getNumOperands() const { return numOperands; }
  const SgradBuffer &getBox(int64_t index) const { return boxes[index]; }
  /// Absent if there are not that many operands.
  Buffer getBuffer(int64_t index) const {
    return Buffer(index < numOperands ? boxes + index : nullptr);
  }
  template <typename T = int64_t>
  T getScalar(int64_t index) const {
    return readScalar<T>(boxes[index]);
  }
  template <typename T>
  const T &getHandle(int64_t index) const {
    return *static_cast<const T *>(boxes[index].owner);
  }
  const Pattern &getPattern(int64_t index) const {
    return getHandle<Pattern>(index);
  }
  /// The operands from `first` on, which are all indices.
  Shape getSizes(int64_t first) const {
    Shape sizes;
    for (int64_t index = first; index < numOperands; ++index)
      sizes.push_back(getScalar(index));
    return sizes;
  }
  SgradElement getResultElement() const { return next->element; }

  /// Each of these gives the next result.
  void yield(const SgradBuffer &box) {
    context.retain(box.owner);
    *next++ = box;
  }
  void yield(const Buffer &buffer) { yield(buffer.getView()); }
  template <typename T>
  void yield(const Ref<T> &handle) {
    context.retain(handle.get());
    next++->owner = const_cast<std::remove_const_t<T> *>(handle.get());
  }
  void yieldScalar(const void *bytes, size_t size) {
    std::memcpy(next++->shape, bytes, size);
  }
  void yield(int64_t scalar) { yieldScalar(&scalar, sizeof(scalar)); }

  Context &context;
  Device &device;

private:
  SgradBuffer *boxes;
  int64_t numOperands;
  SgradBuffer *next;
};

/// The frame of a call that is worth a line in a profile.
struct KernelFrame : Frame {
  using Frame::Frame;
  CostScope cost{context};
};

} // namespace sgrad::runtime

/// The parameters that every call starts with, and the arguments for its frame.
#define SGRAD_CALL Context *context, SgradBuffer *boxes, int64_t numOperands
#define SGRAD_FRAME context, boxes, numOperands

#endif // SPARSEGRAD_RUNTIME_ABI_H
