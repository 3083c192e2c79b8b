//===- Arrays.cpp - Buffers from and to Python's arrays -------------------===//

#include "Arrays.h"
#include "TorchAllocator.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

namespace sgrad::python {

using namespace runtime;

namespace {

using ForeignArray = nb::ndarray<nb::ro, nb::c_contig>;

/// nanobind takes the GIL when it lets go of the array.
struct Foreign : Object {
  ForeignArray array;
};

/// An array at the start of one of PyTorch's tensors of bytes.
struct Lent {
  /// Holds an `AtenTensorHandle`, which Python must take over.
  nb::capsule tensor;
  const char *element;
  Shape shape;
};

} // namespace

static Buffer allocateOnHost(SgradElement element, const Shape &shape) {
  struct Storage : Object {
    std::unique_ptr<char[]> bytes;
  };
  auto storage = makeRef<Storage>();
  storage->bytes.reset(
      new char[getNumElements(shape) * getElementBytes(element)]);
  return {storage, storage->bytes.get(), element, shape};
}

static bool isGpu(const Device *device) {
  return device && device->getOptions().kind == DeviceKind::CUDA;
}

static nb::dlpack::dtype getDataType(SgradElement element) {
  return dispatchElement(element, [](auto zero) -> nb::dlpack::dtype {
    using T = decltype(zero);
    using Code = nb::dlpack::dtype_code;
    if constexpr (kIsHalf<T>)
      return {uint8_t(std::is_same_v<T, Float16> ? Code::Float : Code::Bfloat),
              16, 1};
    else
      return nb::dtype<T>();
  });
}

static SgradElement findElement(nb::dlpack::dtype type) {
  for (const ElementInfo &info : kElements)
    if (getDataType(info.element) == type)
      return info.element;
  throw nb::type_error("the array's dtype is not supported");
}

template <typename To, typename From>
static Buffer convertOnHost(const Buffer &buffer) {
  Buffer result = allocateOnHost(getElement<To>(), buffer.getShape());
  std::copy_n(buffer.getData<From>(), buffer.getNumElements(),
              result.getData<To>());
  return result;
}

Buffer importArray(nb::handle array, Device *device, bool wantsBFloat16) {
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
  if (view.device_type() == nb::device::cuda::value && isGpu(device)) {
    if (int ordinal = device->getOptions().ordinal; view.device_id() != ordinal)
      fail("a tensor is on GPU ", view.device_id(), ", but is used on GPU ",
           ordinal);
    return buffer;
  }
  if (view.device_type() != nb::device::cpu::value &&
      view.device_type() != nb::device::cuda_host::value)
    fail("a tensor is on a GPU, but is needed on the CPU; compile with "
         "device='cuda', or move the tensor");
  if (wantsBFloat16 && buffer.getElement() == SGRAD_F32)
    buffer = convertOnHost<BFloat16, float>(buffer);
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
static nb::object wrap(const Buffer &buffer,
                       int deviceType = nb::device::cpu::value,
                       int ordinal = 0) {
  std::array<size_t, SGRAD_MAX_RANK> shape{};
  std::copy_n(buffer.getView().shape, buffer.getRank(), shape.begin());
  nb::capsule owner(new Buffer(buffer), [](void *held) noexcept {
    delete static_cast<Buffer *>(held);
  });
  return nb::cast(nb::ndarray<Framework...>(
      buffer.getData(), buffer.getRank(), shape.data(), owner,
      /*strides=*/nullptr, getDataType(buffer.getElement()), deviceType,
      ordinal));
}

static nb::object exportFromGpu(const Buffer &buffer,
                                const DeviceOptions &options) {
  const auto *allocator =
      dynamic_cast<const TorchAllocator *>(options.allocator.get());
  if (void *tensor = allocator ? allocator->share(buffer.getData()) : nullptr)
    return nb::cast(
        Lent{nb::steal<nb::capsule>(PyCapsule_New(tensor, nullptr, nullptr)),
             getElementName(buffer.getElement()), buffer.getShape()});
  return wrap(buffer, nb::device::cuda::value, options.ordinal);
}

nb::object exportArray(const Buffer &buffer, Device *device, bool toHost) {
  if (!toHost)
    return isGpu(device) ? exportFromGpu(buffer, device->getOptions())
                         : wrap(buffer);
  Buffer local = buffer;
  if (isGpu(device)) {
    local = allocateOnHost(buffer.getElement(), buffer.getShape());
    device->copyToHost(local.getData(), buffer.getData(), buffer.getBytes());
  }
  return wrap<nb::numpy>(local.getElement() == SGRAD_BF16
                             ? convertOnHost<float, BFloat16>(local)
                             : local);
}

void bindArrays(nb::module_ &module) {
  nb::class_<Lent>(module, "Lent")
      .def_ro("tensor", &Lent::tensor)
      .def_ro("element", &Lent::element)
      .def_ro("shape", &Lent::shape);
}

} // namespace sgrad::python
