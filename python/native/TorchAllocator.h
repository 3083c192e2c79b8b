//===- TorchAllocator.h - GPU memory from PyTorch ---------------*- C++ -*-===//
//
// Two caching allocators would each sit on memory that the other lacks. So
// under PyTorch a buffer is one of its tensors of bytes, made through the
// stable C interface of AOTInductor, which needs neither its headers nor the
// GIL.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_PYTHON_TORCHALLOCATOR_H
#define SPARSEGRAD_PYTHON_TORCHALLOCATOR_H

#include "SparseGrad/Runtime/Device.h"

#include <unordered_map>

namespace sgrad::python {

class TorchAllocator final : public runtime::Allocator {
public:
  /// `library` is loaded, and links PyTorch's. `deviceType` is as PyTorch
  /// spells it.
  TorchAllocator(const std::string &library, const std::string &deviceType);

  runtime::Buffer allocate(int ordinal, int64_t bytes) const override;

  /// A new `AtenTensorHandle` of the tensor that starts at `data`, or null.
  void *share(const void *data) const;

private:
  struct Block;

  int32_t deviceType, byteType;
  int32_t (*makeTensor)(int64_t rank, const int64_t *sizes,
                        const int64_t *strides, int32_t type,
                        int32_t deviceType, int32_t ordinal, void **tensor);
  int32_t (*getData)(void *tensor, void **data);
  int32_t (*copyHandle)(void *tensor, void **copy);
  int32_t (*deleteHandle)(void *tensor);

  mutable std::mutex mutex;
  mutable std::unordered_map<const void *, void *> tensors;
};

} // namespace sgrad::python

#endif // SPARSEGRAD_PYTHON_TORCHALLOCATOR_H
