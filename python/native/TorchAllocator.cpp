//===- TorchAllocator.cpp - GPU memory from PyTorch -----------------------===//

#include "TorchAllocator.h"

#include <dlfcn.h>

namespace sgrad::python {

using namespace runtime;

struct TorchAllocator::Block : Object {
  Block(const TorchAllocator &owner, void *tensor)
      : owner(&owner), tensor(tensor) {
    owner.getData(tensor, &data);
    std::lock_guard<std::mutex> lock(owner.mutex);
    owner.tensors[data] = tensor;
  }
  ~Block() override {
    std::unique_lock<std::mutex> lock(owner->mutex);
    owner->tensors.erase(data);
    lock.unlock();
    owner->deleteHandle(tensor);
  }

  Ref<const TorchAllocator> owner;
  void *tensor, *data = nullptr;
};

TorchAllocator::TorchAllocator(const std::string &library,
                               const std::string &type) {
  void *handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  auto bind = [&](auto &function, const std::string &name) {
    void *symbol =
        handle ? dlsym(handle, ("aoti_torch_" + name).c_str()) : nullptr;
    if (!symbol)
      fail("this PyTorch lacks 'aoti_torch_", name, "'");
    function = reinterpret_cast<std::decay_t<decltype(function)>>(symbol);
  };
  auto getCode = [&](const std::string &name) {
    int32_t (*get)() = nullptr;
    bind(get, name);
    return get();
  };
  deviceType = getCode("device_type_" + type);
  byteType = getCode("dtype_uint8");
  bind(makeTensor, "empty_strided");
  bind(getData, "get_data_ptr");
  bind(copyHandle, "new_tensor_handle");
  bind(deleteHandle, "delete_tensor_object");
}

Buffer TorchAllocator::allocate(int ordinal, int64_t bytes) const {
  const int64_t stride = 1;
  void *tensor = nullptr;
  if (makeTensor(1, &bytes, &stride, byteType, deviceType, ordinal, &tensor))
    return {};
  auto block = makeRef<Block>(*this, tensor);
  return {block, block->data, SGRAD_I8, {bytes}};
}

void *TorchAllocator::share(const void *data) const {
  std::lock_guard<std::mutex> lock(mutex);
  void *copy = nullptr;
  if (auto found = tensors.find(data); found != tensors.end())
    copyHandle(found->second, &copy);
  return copy;
}

} // namespace sgrad::python
