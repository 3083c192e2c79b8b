//===- Handles.h - What the C interface's handles hold ----------*- C++ -*-===//

#ifndef SPARSEGRAD_LIB_CAPI_HANDLES_H
#define SPARSEGRAD_LIB_CAPI_HANDLES_H

#include "SparseGrad-c/Runtime.h"
#include "SparseGrad/Runtime/Call.h"

struct SgradError {
  std::string message;
};

struct SgradDevice {
  sgrad::runtime::Ref<sgrad::runtime::Device> device;
  /// For every call on it.
  sgrad::runtime::CallOptions options = {};
};

struct SgradTensor {
  /// The one that holds `tensor`.
  sgrad::runtime::Ref<sgrad::runtime::Device> device;
  sgrad::runtime::Tensor tensor;
};

namespace sgrad::capi {

/// Never fails: without memory it gives an error that is made in advance.
SgradError *makeError(const char *message) noexcept;

template <typename Fn>
SgradError *guard(Fn &&fn) noexcept {
  try {
    fn();
    return nullptr;
  } catch (const std::exception &error) {
    return makeError(error.what());
  }
}

template <typename T>
T *require(T *pointer, const char *name) {
  if (!pointer)
    runtime::fail("'", name, "' is null");
  return pointer;
}

/// Sets `*output` to what `make` gives, or to null.
template <typename T, typename Make>
SgradError *create(T **output, Make &&make) noexcept {
  return guard([&] {
    *require(output, "output") = nullptr;
    *output = make();
  });
}

} // namespace sgrad::capi

#endif // SPARSEGRAD_LIB_CAPI_HANDLES_H
