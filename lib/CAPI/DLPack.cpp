//===- DLPack.cpp - Buffers from and to DLPack tensors --------------------===//

#include "DLPack.h"
#include "Handles.h"

#include <dlpack/dlpack.h>

namespace sgrad::capi {

using namespace runtime;

static uint8_t getTypeCode(ElementKind kind) {
  switch (kind) {
  case ElementKind::Boolean:
    // DLPack's headers name this code only since version 0.8.
    return 6;
  case ElementKind::Integer:
    return kDLInt;
  case ElementKind::Float:
    return kDLFloat;
  }
  __builtin_unreachable();
}

static DLDataType getDataType(SgradElement element) {
  const ElementInfo &info = getElementInfo(element);
  return {element == SGRAD_BF16 ? uint8_t(kDLBfloat) : getTypeCode(info.kind),
          uint8_t(8 * info.bytes), 1};
}

static SgradElement findElement(DLDataType type, const char *name) {
  for (const ElementInfo &info : kElements) {
    DLDataType known = getDataType(info.element);
    if (type.code == known.code && type.bits == known.bits && type.lanes == 1)
      return info.element;
  }
  fail("'", name, "' has an unsupported type: code ", int(type.code), ", ",
       int(type.bits), " bits, ", type.lanes, " lanes");
}

static bool isIn(DLDeviceType memory, DeviceKind kind) {
  return kind == DeviceKind::CPU
             ? memory == kDLCPU || memory == kDLCUDAHost
             : memory == kDLCUDA || memory == kDLCUDAManaged;
}

static void checkContiguous(const DLTensor &view, const char *name) {
  int64_t stride = 1;
  for (int dim = view.ndim; view.strides && dim-- > 0;
       stride *= view.shape[dim])
    if (view.shape[dim] > 1 && view.strides[dim] != stride)
      fail("'", name, "' must be contiguous and row-major, but dimension ", dim,
           " has the stride ", view.strides[dim], " instead of ", stride);
}

namespace {
struct Owner : Object {
  ForeignArray held{nullptr, nullptr};
  bool isReadOnly = false;
};
} // namespace

bool isReadOnly(const Buffer &buffer) {
  const auto *owner = dynamic_cast<const Owner *>(buffer.getView().owner);
  return owner && owner->isReadOnly;
}

ForeignArray::~ForeignArray() {
  if (array && array->deleter)
    array->deleter(array);
}

Buffer ForeignArray::take(const DeviceOptions &device) {
  const DLTensor &view = require(array, name)->dl_tensor;
  if (!isIn(view.device.device_type, device.kind))
    fail("'", name, "' is not in the device's memory");
  if (view.device.device_type == kDLCUDA &&
      view.device.device_id != device.ordinal)
    fail("'", name, "' is on GPU ", view.device.device_id,
         ", but the device is GPU ", device.ordinal);
  if (view.ndim < 0 || view.ndim > SGRAD_MAX_RANK || (view.ndim && !view.shape))
    fail("'", name, "' has no valid shape of ", view.ndim, " dimensions");
  Shape shape(view.shape, view.shape + view.ndim);
  SgradElement element = findElement(view.dtype, name);
  char *data = nullptr;
  if (checkedProduct(getNumElements(shape), getElementBytes(element)) > 0) {
    checkContiguous(view, name);
    data = static_cast<char *>(require(view.data, "data")) + view.byte_offset;
    if (reinterpret_cast<uintptr_t>(data) % getElementBytes(element) != 0)
      fail("'", name, "' is not aligned to its elements");
  }

  Ref<Owner> owner = array->deleter ? makeRef<Owner>() : nullptr;
  if (owner) {
    owner->isReadOnly = isReadOnly(*array);
    std::swap(owner->held.array, array);
  }
  return {owner, data, element, shape};
}

DLManagedTensor *exportBuffer(const Buffer &buffer,
                              const DeviceOptions &device) {
  struct Exported {
    Buffer buffer;
    Shape shape, strides;
    DLManagedTensor array;
  };
  auto exported = std::make_unique<Exported>();
  exported->buffer = buffer;
  exported->shape = buffer.getShape();
  for (int dim = 1; dim <= buffer.getRank(); ++dim)
    exported->strides.push_back(buffer.getNumElements(dim, buffer.getRank()));
  exported->array = {{buffer.getData(),
                      device.kind == DeviceKind::CPU
                          ? DLDevice{kDLCPU, 0}
                          : DLDevice{kDLCUDA, device.ordinal},
                      buffer.getRank(), getDataType(buffer.getElement()),
                      exported->shape.data(), exported->strides.data(), 0},
                     exported.get(),
                     [](DLManagedTensor *self) {
                       delete static_cast<Exported *>(self->manager_ctx);
                     }};
  return &exported.release()->array;
}

} // namespace sgrad::capi
