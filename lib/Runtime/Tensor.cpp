//===- Tensor.cpp - Arguments and results of a call -----------------------===//

#include "SparseGrad/Runtime/Tensor.h"
#include "SparseGrad/Runtime/Kernels/Indexing.h"

#include <cstring>

namespace sgrad::runtime {
namespace {

struct ScalarStorage : Object {
  alignas(8) char bytes[8] = {};
};

void copyAcross(void *target, Device &to, const Buffer &source, Device &from) {
  if (to.getOptions().kind == DeviceKind::CPU)
    return from.copyToHost(target, source.getData(), source.getBytes());
  if (from.getOptions().kind == DeviceKind::CPU)
    return to.copyFromHost(target, source.getData(), source.getBytes());
  // The work of two GPUs has no order but the host's.
  from.synchronize();
  to.copy(target, source.getData(), source.getBytes());
  to.synchronize();
}

PatternRef transferPattern(const Pattern &pattern, Device &from, Device &to) {
  int64_t entries = pattern.getNumEntries();
  Buffer coordinates = to.allocate(SGRAD_I64, {pattern.getRank(), entries});
  for (int level = 0; level < pattern.getRank(); ++level)
    copyAcross(coordinates.getData<int64_t>() + level * entries, to,
               from.getCoordinates(pattern, level), from);
  return to.fromCoordinates(coordinates, pattern.getShape()).pattern;
}

} // namespace

Shape Tensor::getShape() const {
  if (rulebook)
    return {};
  Shape stored = values.getShape();
  if (!pattern)
    return stored;
  Shape shape = pattern->getShape();
  if (layout == SGRAD_CSC)
    std::swap(shape[shape.size() - 2], shape.back());
  shape.insert(shape.end(), stored.begin() + 1, stored.end());
  return shape;
}

Tensor makeScalar(SgradElement element, const void *bytes) {
  auto storage = makeRef<ScalarStorage>();
  std::memcpy(storage->bytes, bytes, getElementBytes(element));
  return {SGRAD_SCALAR, DeviceKind::CPU, nullptr,
          Buffer(storage, storage->bytes, element, {})};
}

Tensor makeRulebook(Ref<const Rulebook> rulebook) {
  DeviceKind kind = rulebook->input->getDeviceKind();
  return {SGRAD_RULEBOOK, kind, nullptr, {}, std::move(rulebook)};
}

Tensor makeSparse(Device &device, SgradLayout layout,
                  const Coalesced &coalesced, const Buffer &values) {
  int64_t listed = coalesced.positions.getSize(0);
  if (values.getRank() < 1 || values.getSize(0) != listed)
    fail("there are ", listed, " coordinates, but the values have shape ",
         formatShape(values.getShape()));
  return {layout, device.getOptions().kind, coalesced.pattern,
          coalesced.wasCanonical
              ? values
              : kernels::scatter(device, {coalesced.positions, values,
                                          coalesced.pattern->getNumEntries()})};
}

Tensor donate(const Tensor &tensor) {
  const Object *owner = tensor.values.getView().owner;
  bool isUnshared = !owner || owner->hasOneReference();
  Tensor donated = tensor;
  donated.isDonated = isUnshared;
  return donated;
}

Tensor transfer(const Tensor &tensor, Device &from, Device &to) {
  DeviceKind kind = to.getOptions().kind;
  bool changesGpu = kind == DeviceKind::CUDA &&
                    from.getOptions().kind == kind &&
                    from.getOptions().ordinal != to.getOptions().ordinal;
  if (tensor.layout == SGRAD_SCALAR ||
      (tensor.deviceKind == kind && !changesGpu))
    return tensor;
  if (tensor.rulebook)
    fail("a rulebook cannot move to another kind of device or GPU; make it "
         "there");
  if (tensor.deviceKind != from.getOptions().kind)
    fail("the tensor is not on the device that it is to be copied from");
  Tensor result{
      tensor.layout, kind, nullptr,
      to.allocate(tensor.values.getElement(), tensor.values.getShape())};
  copyAcross(result.values.getData(), to, tensor.values, from);
  if (tensor.pattern)
    result.pattern = transferPattern(*tensor.pattern, from, to);
  return result;
}

} // namespace sgrad::runtime
