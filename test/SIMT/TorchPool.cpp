//===- TorchPool.cpp - Stands in for PyTorch's CUDA allocator -------------===//
//
// It passes for the library that `TorchAllocator` binds, and lends the memory
// of PyTorch's CPU. That would go to others once a capture has freed it, so
// `simtKeepTensors` stands in for a graph's private pool.
//
//===----------------------------------------------------------------------===//

#include <cstdint>
#include <dlfcn.h>

static void *torch = nullptr;
static bool keepsTensors = false;
static int64_t maxBytes = INT64_MAX;

template <typename... Arguments>
static int32_t forward(const char *name, Arguments... arguments) {
  auto function =
      reinterpret_cast<int32_t (*)(Arguments...)>(dlsym(torch, name));
  return function(arguments...);
}

extern "C" {
void simtLendFrom(const char *library) {
  torch = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
}
/// While this is on, no tensor is ever freed.
void simtKeepTensors(bool keeps) { keepsTensors = keeps; }
void simtRefuseTensorsOver(int64_t bytes) { maxBytes = bytes; }

// NOLINTBEGIN(readability-identifier-naming): the names are PyTorch's.
int32_t aoti_torch_device_type_cpu() { return forward(__func__); }
int32_t aoti_torch_dtype_uint8() { return forward(__func__); }

int32_t aoti_torch_empty_strided(int64_t rank, const int64_t *sizes,
                                 const int64_t *strides, int32_t type,
                                 int32_t deviceType, int32_t ordinal,
                                 void **tensor) {
  return sizes[0] > maxBytes || forward(__func__, rank, sizes, strides, type,
                                        deviceType, ordinal, tensor);
}
int32_t aoti_torch_get_data_ptr(void *tensor, void **data) {
  return forward(__func__, tensor, data);
}
int32_t aoti_torch_new_tensor_handle(void *tensor, void **copy) {
  return forward(__func__, tensor, copy);
}
int32_t aoti_torch_delete_tensor_object(void *tensor) {
  return keepsTensors ? 0 : forward(__func__, tensor);
}
// NOLINTEND(readability-identifier-naming)
}
