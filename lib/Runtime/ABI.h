//===- ABI.h - How generated code calls the runtime -------------*- C++ -*-===//
//
// The op `sgrad_rt.NAME` calls an entry point that is generated from its
// record:
//
//     void sgrad_rt_NAME(Context *, SgradBuffer *descriptors, int64_t count,
//     ...)
//
// Every operand and result is passed as an `SgradBuffer`, its descriptor, even
// if it is a scalar or a handle. `descriptors` holds `count` operands and then
// room for the results. The element type of a result buffer is filled in
// already, and each result comes with a reference. The attributes follow in the
// record's order: an integer or a boolean as an int64_t, a float as a double,
// and the others by address. A failure is an `Error`, which unwinds through the
// generated code.
//
// All of this is internal. `call` refuses a function whose `abiVersion` is not
// the runtime's. The version follows the records by itself; for any other
// change, raise `SGRAD_ABI_REVISION`.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_RUNTIME_ABI_H
#define SPARSEGRAD_RUNTIME_ABI_H

#include "Context.h"

#include <algorithm>
#include <chrono>
#include <cstring>

namespace sgrad::runtime {

/// A symbol attribute: the entry point of that function.
using Entry = decltype(SgradFunction::entry);

/// A list attribute: its length, then its elements.
using List = const int64_t *;

inline Shape toShape(List list) { return {list + 1, list + 1 + list[0]}; }

/// An attribute that is one of `cases`, as the enumerator at that position.
template <typename Enum>
Enum toEnum(std::string_view text,
            std::initializer_list<std::string_view> cases) {
  const auto *found = std::find(cases.begin(), cases.end(), text);
  SGRAD_ASSERT(found != cases.end() && "the verifier admits only these");
  return Enum(found - cases.begin());
}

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

/// One iteration of a tape, and those before it. The empty tape is null.
struct Tape : Object {
  ~Tape() override;

  Ref<Tape> rest;
  int64_t length = 1;
  /// An `SgradBuffer` for each of `owners`.
  Buffer descriptors;
  std::vector<Ref<Object>> owners;
};

template <typename T>
T readScalar(const SgradBuffer &descriptor) {
  SGRAD_ASSERT(descriptor.rank == SGRAD_SCALAR_RANK &&
               descriptor.element == getElement<T>() && "not such a scalar");
  T value;
  std::memcpy(&value, descriptor.shape, sizeof(T));
  return value;
}

template <typename T>
T *readHandle(const SgradBuffer &descriptor) {
  SGRAD_ASSERT(descriptor.rank == SGRAD_HANDLE_RANK &&
               (!descriptor.owner || dynamic_cast<T *>(descriptor.owner)) &&
               "not such a handle");
  return static_cast<T *>(descriptor.owner);
}

/// The values of a variadic operand.
class Descriptors {
public:
  Descriptors(const SgradBuffer *first, int64_t count)
      : first(first), count(count) {}

  int64_t size() const { return count; }
  const SgradBuffer &operator[](int64_t index) const {
    SGRAD_ASSERT(index >= 0 && index < count && "no such operand");
    return first[index];
  }
  /// The element type and the rank of a result, whose descriptor follows these.
  const SgradBuffer &getResult(int64_t index) const {
    return first[count + index];
  }
  /// For operands that are all of type `index`.
  Shape toShape() const {
    Shape sizes(count);
    std::transform(first, first + count, sizes.begin(), readScalar<int64_t>);
    return sizes;
  }

private:
  const SgradBuffer *first;
  int64_t count;
};

/// A tape of one iteration, which shares the buffers that need no copy.
Ref<Tape> record(Device &device, Descriptors values,
                 const std::function<bool(const SgradBuffer &)> &needsCopy);

/// Unpacks the operands and packs the results of one call. Only the generated
/// entry points use it, so no other code knows an operand's position.
class Frame {
public:
  Frame(Context &context, SgradBuffer *descriptors, int64_t count)
      : context(context), operands(descriptors, count),
        next(descriptors + count) {}

  const SgradBuffer &getDescriptor(int64_t index) const {
    return operands[index];
  }
  /// Absent if there are not that many operands.
  Buffer getBuffer(int64_t index) const {
    return Buffer(index < operands.size() ? &operands[index] : nullptr);
  }
  template <typename T>
  T getScalar(int64_t index) const {
    return readScalar<T>(operands[index]);
  }
  template <typename T>
  const T &getHandle(int64_t index) const {
    return *readHandle<T>(operands[index]);
  }
  Tape *getTape(int64_t index) const {
    return readHandle<Tape>(operands[index]);
  }
  /// The operands from `first` on. Like the next, it comes before any `yield`.
  Descriptors getRest(int64_t first) const {
    int64_t count = operands.size() - first;
    return {next - count, count};
  }
  SgradElement getResultElement(int64_t index) const {
    return next[index].element;
  }

  /// Each of these gives the next result.
  void yield(const SgradBuffer &descriptor) {
    context.retain(descriptor.owner);
    *next++ = descriptor;
  }
  template <typename T>
  void yield(const std::vector<T> &values) {
    for (const T &value : values)
      yield(value);
  }
  void yield(const Buffer &buffer) {
    SGRAD_ASSERT(buffer.getElement() == next->element &&
                 buffer.getRank() == next->rank &&
                 "a result does not have its type");
    yield(buffer.getView());
  }
  template <typename T>
  void yield(const Ref<T> &handle) {
    context.retain(handle.get());
    next++->owner = const_cast<std::remove_const_t<T> *>(handle.get());
  }
  template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
  void yield(T scalar) {
    std::memcpy(next++->shape, &scalar, sizeof(scalar));
  }

private:
  Context &context;
  Descriptors operands;
  SgradBuffer *next;
};

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_ABI_H
