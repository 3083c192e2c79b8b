//===- Arrays.cpp - Buffers from and to Python's arrays -------------------===//

#include "Arrays.h"

#include <nanobind/ndarray.h>

#include <algorithm>

namespace sgrad::python {

using namespace runtime;

namespace {

using ForeignArray = nb::ndarray<nb::ro, nb::c_contig>;

/// nanobind takes the GIL when it lets go of the array.
struct Foreign : Object {
  ForeignArray array;
};

} // namespace

static bool isGpu(const Device *device) {
  return device && device->getOptions().kind == DeviceKind::CUDA;
}

static nb::dlpack::dtype getDataType(SgradElement element) {
  return dispatchElement(element,
                         [](auto zero) { return nb::dtype<decltype(zero)>(); });
}

static SgradElement findElement(nb::dlpack::dtype type) {
  for (const ElementInfo &info : kElements)
    if (getDataType(info.element) == type)
      return info.element;
  throw nb::type_error("the array's dtype is not supported");
}

Buffer importArray(nb::handle array, Device *device) {
  auto owner = makeRef<Foreign>();
  if (!nb::try_cast(array, owner->array, /*convert=*/false))
    throw nb::type_error("expected a contiguous array");
  const ForeignArray &view = owner->array;
  // PyTorch has tensors without memory, such as its symbolic zeros.
  if (!view.data() && view.size() > 0)
    throw nb::type_error("the tensor has no data");
  Buffer buffer(owner, const_cast<void *>(view.data()),
                findElement(view.dtype()),
                Shape(view.shape_ptr(), view.shape_ptr() + view.ndim()));
  if (view.device_type() == nb::device::cuda::value && isGpu(device))
    return buffer;
  if (view.device_type() != nb::device::cpu::value &&
      view.device_type() != nb::device::cuda_host::value)
    fail("a tensor is on a GPU, but is needed on the CPU; compile with "
         "device='cuda', or move the tensor");
  if (!isGpu(device))
    return buffer;
  Buffer copy = device->allocate(buffer.getElement(), buffer.getShape());
  device->copyFromHost(copy.getData(), buffer.getData(), buffer.getBytes());
  return copy;
}

bool isAllocated(const Buffer &buffer) {
  const Object *owner = buffer.getView().owner;
  return owner && !dynamic_cast<const Foreign *>(owner);
}

/// Without a `Framework`, gives a DLPack capsule.
template <typename... Framework>
static nb::object wrap(const Buffer &buffer, int deviceType) {
  std::array<size_t, SGRAD_MAX_RANK> shape{};
  std::copy_n(buffer.getView().shape, buffer.getRank(), shape.begin());
  nb::capsule owner(new Buffer(buffer), [](void *held) noexcept {
    delete static_cast<Buffer *>(held);
  });
  return nb::cast(nb::ndarray<Framework...>(
      buffer.getData(), buffer.getRank(), shape.data(), owner,
      /*strides=*/nullptr, getDataType(buffer.getElement()), deviceType));
}

nb::object exportArray(const Buffer &buffer, Device *device, bool toHost) {
  if (!toHost)
    return wrap(buffer, isGpu(device) ? nb::device::cuda::value
                                      : nb::device::cpu::value);
  if (!isGpu(device))
    return wrap<nb::numpy>(buffer, nb::device::cpu::value);
  static Ref<Device> host = Device::open();
  Buffer copy = host->allocate(buffer.getElement(), buffer.getShape());
  device->copyToHost(copy.getData(), buffer.getData(), buffer.getBytes());
  return wrap<nb::numpy>(copy, nb::device::cpu::value);
}

} // namespace sgrad::python
