//===- DLPack.h - Buffers from and to DLPack tensors ------------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_CAPI_DLPACK_H
#define SPARSEGRAD_LIB_CAPI_DLPACK_H

#include "SparseGrad/Runtime/Device.h"

struct DLManagedTensor;

namespace sgrad::capi {

/// Owns a DLPack tensor from the moment it is handed over, so that every path
/// out of a function releases it.
class ForeignArray {
public:
  ForeignArray(DLManagedTensor *array, const char *name) noexcept
      : array(array), name(name) {}
  ForeignArray(const ForeignArray &) = delete;
  ForeignArray &operator=(const ForeignArray &) = delete;
  ~ForeignArray();

  /// Checks the array, and passes its ownership to the buffer.
  runtime::Buffer take(const runtime::DeviceOptions &device);

private:
  DLManagedTensor *array;
  const char *name;
};

/// Whether it stands for a versioned array that has that flag.
bool isReadOnly(const DLManagedTensor &array);
bool isReadOnly(const runtime::Buffer &buffer);

DLManagedTensor *exportBuffer(const runtime::Buffer &buffer,
                              const runtime::DeviceOptions &device);

} // namespace sgrad::capi

#endif // SPARSEGRAD_LIB_CAPI_DLPACK_H
