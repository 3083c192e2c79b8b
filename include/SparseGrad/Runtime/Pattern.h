//===- Pattern.h - Where a sparse tensor's entries are ----------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_PATTERN_H
#define SPARSEGRAD_RUNTIME_PATTERN_H

#include "SparseGrad/Runtime/Buffer.h"
#include "SparseGrad/Runtime/ForkGuard.h"

#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <typeindex>

namespace sgrad::runtime {

enum class DeviceKind { CPU, CUDA };

/// Kernels index entries, and the rows and columns of a product, in 32 bits.
constexpr int64_t kMaxEntries = std::numeric_limits<int32_t>::max();

inline void checkNumEntries(int64_t count) {
  if (count > kMaxEntries)
    fail("a pattern holds at most ", kMaxEntries, " entries, but this has ",
         count);
}

/// An immutable object that remembers what is derived from it.
class Memoizing : public Object {
public:
  /// Returns the `T` for `key`, calling `build` if there is none yet. A `T`
  /// must not hold a reference to this object.
  template <typename T, typename Build>
  const T &memoize(const Shape &key, Build &&build) const {
    ForkGuard guard;
    std::lock_guard<std::recursive_mutex> lock(mutex);
    std::shared_ptr<const void> &slot = derived[{typeid(T), key}];
    if (!slot)
      slot = std::shared_ptr<const T>(new T(build()));
    return *static_cast<const T *>(slot.get());
  }

private:
  mutable std::recursive_mutex mutex;
  mutable std::map<std::pair<std::type_index, Shape>,
                   std::shared_ptr<const void>>
      derived;
};

/// A set of coordinates: in range, in lexicographic order, without duplicates.
/// Only the internal pattern of an edge list has repeats, in unsorted rows.
///
/// A pattern has levels, not a layout. COO and CSR are the same pattern, and
/// CSC is the pattern of the transpose. Each device derives its own subclass.
class Pattern : public Memoizing {
public:
  DeviceKind getDeviceKind() const { return deviceKind; }
  const Shape &getShape() const { return shape; }
  int getRank() const { return static_cast<int>(shape.size()); }
  int64_t getNumEntries() const { return numEntries; }

protected:
  Pattern(DeviceKind deviceKind, Shape shape, int64_t numEntries)
      : deviceKind(deviceKind), shape(std::move(shape)),
        numEntries(numEntries) {
    checkNumEntries(numEntries);
  }

private:
  DeviceKind deviceKind;
  Shape shape;
  int64_t numEntries;
};

using PatternRef = Ref<const Pattern>;

/// A pattern made from a list of coordinates.
struct Coalesced {
  PatternRef pattern;
  /// i64 [n]: the entry that each listed coordinate became.
  Buffer positions;
  /// Whether the list was canonical already, so that `positions` counts up.
  bool wasCanonical = false;
};

/// A pattern whose entries are picked from another's.
struct Selection {
  PatternRef pattern;
  /// i64 [entries]: the entry of the other pattern that each one came from.
  Buffer sources;
};

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_PATTERN_H
