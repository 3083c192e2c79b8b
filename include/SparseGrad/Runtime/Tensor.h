//===- Tensor.h - Arguments and results of a call ---------------*- C++ -*-===//

#ifndef SPARSEGRAD_RUNTIME_TENSOR_H
#define SPARSEGRAD_RUNTIME_TENSOR_H

#include "SparseGrad/Runtime/Device.h"

namespace sgrad::runtime {

/// A scalar, a dense tensor, a sparse tensor or a rulebook.
struct Tensor {
  SgradLayout layout = SGRAD_DENSE;
  /// Where `values` and `pattern` are. A scalar is always on the host.
  DeviceKind deviceKind = DeviceKind::CPU;
  /// Null unless sparse. For CSC, the pattern of the transpose.
  PatternRef pattern;
  /// All elements, or a sparse tensor's [entries, block...].
  Buffer values;
  /// A rulebook has this in place of `values`.
  Ref<const Rulebook> rulebook = nullptr;
  /// Whether a call may overwrite `values`; see `donate`.
  bool isDonated = false;

  /// By dimension, also for CSC.
  Shape getShape() const;
};

Tensor makeScalar(SgradElement element, const void *bytes);
template <typename T>
Tensor makeScalar(T value) {
  return makeScalar(getElement<T>(), &value);
}

Tensor makeRulebook(Ref<const Rulebook> rulebook);

/// Sorts `values` [n, block...] into `coalesced`'s order and sums duplicates.
/// Shares them if they were canonical.
Tensor makeSparse(Device &device, SgradLayout layout,
                  const Coalesced &coalesced, const Buffer &values);

/// `tensor`, as an argument that the call may overwrite and return. Its
/// parameter must have the attribute `sgrad.donate`, and its elements are
/// unspecified after the call. Storage that another tensor or a pattern shares
/// is not donated, so the call copies it.
Tensor donate(const Tensor &tensor);

/// Whether a value that a forward function saved stands for patterns, rulebooks
/// or tapes. A copy of it would stand for nothing.
bool isBox(const Buffer &buffer);

/// Copies `tensor` from one device to another, or shares it if they have one
/// memory. A rulebook can only be shared.
Tensor transfer(const Tensor &tensor, Device &from, Device &to);

} // namespace sgrad::runtime

#endif // SPARSEGRAD_RUNTIME_TENSOR_H
